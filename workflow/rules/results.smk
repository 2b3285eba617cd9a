rule predict:
    """The test period, by a trained model."""
    input:
        study.reads("predict/{by}", "stores", "statistics", "models", "backgrounds"),
    output:
        done=study.done("predict/{by}"),
        predictions=kept(directory(layout.prediction("{by}"))),
    log:
        study.log("predict/{by}"),
    resources:
        **study.resources("predict/{by}"),
    shell:
        study.command("predict/{by}")


rule score:
    """The classical methods predict. Writes only their scores' sums, to workflow/sums/."""
    input:
        study.reads("score/{name}", "stores", "statistics", "models", "backgrounds", "fits", "baselines"),
    output:
        done=study.done("score/{name}"),
    log:
        study.log("score/{name}"),
    priority: 1
    shell:
        study.command("score/{name}")


rule validate:
    """Writes a model's sums on validation data to workflow/sums/, and its checkpoints' to steps/."""
    input:
        study.reads("validate/{name}", "stores", "statistics", "models", "backgrounds", "fits"),
    output:
        done=study.done("validate/{name}"),
    log:
        study.log("validate/{name}"),
    resources:
        **study.resources("validate/{name}"),
    shell:
        study.command("validate/{name}")


rule share:
    """Reads what a long stage does, and writes one job's share of its period to workflow/shares/."""
    input:
        study.reads("share/{job}"),
    output:
        done=temp(study.done("share/{job}")),
    log:
        study.log("share/{job}"),
    resources:
        **study.resources("share/{job}"),
    shell:
        study.command("share/{job}")


rule experiment:
    """Writes diagnostics/<name>/: cycling, withheld stations or diagnostics."""
    input:
        study.reads("experiment/{name}", "stores", "fits", "baselines", "models", "predictions"),
    output:
        done=study.done("experiment/{name}"),
    log:
        study.log("experiment/{name}"),
    resources:
        **study.resources("experiment/{name}"),
    shell:
        study.command("experiment/{name}")


rule evaluate:
    """Scores and their intervals. It also writes them as CSV files, and their sums to sums/."""
    input:
        study.reads("evaluate/all", "fits", "predictions", "sums", "experiments"),
    output:
        done=study.done("evaluate/all"),
        metrics=kept(layout.metrics),
    log:
        study.log("evaluate/all"),
    shell:
        study.command("evaluate/all")


rule report:
    """One page that works offline."""
    input:
        study.reads("report/all", "metrics", "experiments"),
    output:
        done=study.done("report/all"),
        report=kept(report(layout.report, category="Results")),
        figures=kept(report(directory(layout.figures), patterns=["{figure}.png"], category="Figures")),
        costs=kept(report(study.costs, category="Time and memory")),
    log:
        study.log("report/all"),
    shell:
        study.command("report/all")


rule track:
    """Sends the test scores to MLflow."""
    input:
        study.reads("track/all", "metrics"),
    output:
        done=study.done("track/all"),
    log:
        study.log("track/all"),
    shell:
        study.command("track/all")
