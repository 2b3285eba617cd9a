# Isopleth's workflow. `Study` works out which stages are stale, and writes the plan that each job reads.
# Each rule names what it reads. It waits for the receipts of the stages that make those things, and leaves its own as
# `done`. See docs/reference/workflow.md, and the table of rules in src/isopleth/workflow/stages.py.

from snakemake.utils import min_version

from isopleth.workflow.adapter import kept
from isopleth.workflow.snakefile import Study

min_version("9.27")

study = Study(workflow, config, checkpoints)
layout = study.layout


wildcard_constraints:
    name=r"[\w.-]+",
    of=r"[\w.-]+",
    by=r"[\w.-]+",
    job=r"[\w.-]+",


rule all:
    input:
        study.targets,


rule diagnostics:
    """Everything, with the costly experiments on each analysis model."""
    input:
        study.targets,


include: "workflow/rules/data.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/results.smk"


onsuccess:
    study.after_jobs()
