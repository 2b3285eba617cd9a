# From the top of a checkout: micromamba create --file environment.yml
name: isopleth
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - snakemake
      - snakemake-executor-plugin-slurm
      - --editable .
