rule predict:
    """The test period, by a trained model."""
    input:
        job=study.job("predict"),
        needs=study.needs("predict"),
    output:
        done=study.done("predict"),
        predictions=directory(study.layout.prediction("{name}")),
    log:
        study.log("predict"),
    resources:
        **inference_resources(lambda wildcards: study.compute("predict", wildcards)),
    shell:
        STAGE


rule baselines:
    """The classical methods: fit, tune on validation data, and predict the test period."""
    input:
        job=study.job("baselines"),
        needs=study.needs("baselines"),
        checked=study.checked("baselines"),
    output:
        done=study.done("baselines"),
    log:
        study.log("baselines"),
    priority: 1
    shell:
        STAGE


rule experiment:
    """Cycling, withheld stations or diagnostics."""
    input:
        job=study.job("experiment"),
        needs=study.needs("experiment"),
    output:
        done=study.done("experiment"),
    log:
        study.log("experiment"),
    shell:
        STAGE


rule evaluate:
    """Scores and their intervals."""
    input:
        job=study.job("evaluate", "all"),
        needs=study.needs("evaluate"),
    output:
        done=study.done("evaluate", "all"),
        metrics=study.layout.metrics,
    log:
        study.log("evaluate", "all"),
    shell:
        STAGE


rule report:
    """One page that works offline."""
    input:
        job=study.job("report", "all"),
        needs=study.needs("report"),
    output:
        done=study.done("report", "all"),
        report=study.layout.report,
    log:
        study.log("report", "all"),
    shell:
        STAGE
