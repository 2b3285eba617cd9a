"""Planning the stages of a study, and running them. `SNAKEFILE` is for a `module` in a Snakefile of your own."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]
SHIPPED = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]  # or else a checkout
SNAKEFILE = str(SHIPPED / "Snakefile")

# Variables of the environment, by which a command speaks to a process that it starts.
DISPLAY = "ISOPLETH_DISPLAY"  # to the Snakefile: show a line for each stage, in place of Snakemake's output
OVERRIDES = "ISOPLETH_OVERRIDES"  # to the Snakefile: JSON to lay over the config
REFUSAL_FILE = "ISOPLETH_REFUSAL_FILE"  # to a stage: write a refusal there, and do not print it
