# Isopleth's workflow. Each job reads one file that holds its settings and its fingerprint. `Study` writes
# these files, and marks those whose settings, code or inputs have changed. See docs/architecture.md.

from pathlib import Path

from snakemake.utils import min_version

from isopleth.workflow.snakefile import Study

min_version("9.27")

study = Study(workflow, demo=Path(workflow.basedir) / "config" / "config.yaml")
STAGE = "isopleth stage {input.job:q} --threads {threads} 2>&1 | tee {log:q}"


wildcard_constraints:
    name=r"[\w.-]+",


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


onstart:
    study.before_jobs()


onsuccess:
    study.after_jobs()
