# From the top of a checkout: micromamba create --file environment.yml
name: isopleth
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - snakemake>=9.27,<9.28
      - snakemake-executor-plugin-slurm>=2.8,<2.9
      - --editable .
