# Stores are not declared as outputs: Snakemake would delete one before it could gain a year.


rule generate:
    """A simulated atmosphere, satellite or station network."""
    input:
        job=study.job("generate"),
        needs=study.needs("generate"),
    output:
        done=study.done("generate"),
    log:
        study.log("generate"),
    shell:
        STAGE


rule ingest:
    """The user's files, as a store."""
    input:
        job=study.job("ingest"),
        needs=study.needs("ingest"),
    output:
        done=study.done("ingest"),
    log:
        study.log("ingest"),
    threads: 2
    shell:
        STAGE


rule coarsen:
    """Block means of another store."""
    input:
        job=study.job("coarsen"),
        needs=study.needs("coarsen"),
    output:
        done=study.done("coarsen"),
    log:
        study.log("coarsen"),
    shell:
        STAGE


rule statistics:
    """Each channel's statistics over the training split."""
    input:
        job=study.job("statistics"),
        needs=study.needs("statistics"),
    output:
        done=study.done("statistics"),
        statistics=study.layout.statistics("{name}"),
    log:
        study.log("statistics"),
    shell:
        STAGE


rule check:
    """Refuse a model that does not fit its data, before any training starts."""
    input:
        job=study.job("check", "all"),
        needs=study.needs("check"),
    output:
        done=study.done("check", "all"),
    log:
        study.log("check", "all"),
    shell:
        STAGE
