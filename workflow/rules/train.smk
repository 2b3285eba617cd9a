rule train:
    """One model. Its checkpoints are not declared, so they outlive a failed job."""
    input:
        job=study.job("train"),
        needs=study.needs("train"),
        checked=ancient(study.done("check", "all")),
    output:
        done=study.done("train"),
        model=study.layout.model("{name}"),
        summary=study.layout.model_dir("{name}") / "summary.json",
    log:
        study.log("train"),
    threads: lambda wildcards: study.compute("train", wildcards).threads
    shell:
        STAGE


rule backgrounds:
    """Forecasts by a frozen model, for the analysis to correct."""
    input:
        job=study.job("backgrounds"),
        needs=study.needs("backgrounds"),
    output:
        done=study.done("backgrounds"),
    log:
        study.log("backgrounds"),
    shell:
        STAGE
