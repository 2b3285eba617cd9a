rule fit:
    """Writes one file of fitted/<model>/: a fit that several stages start from, or a user's baseline."""
    input:
        study.reads("fit/{name}", "stores", "statistics", "models", "backgrounds", "fits"),
    output:
        done=study.done("fit/{name}"),
    log:
        study.log("fit/{name}"),
    priority: 2
    shell:
        study.command("fit/{name}")


rule baselines:
    """Writes the classical methods to fitted/<name>/, each tuned on validation data."""
    input:
        study.reads("baselines/{name}", "stores", "statistics", "models", "backgrounds", "fits"),
    output:
        done=study.done("baselines/{name}"),
    log:
        study.log("baselines/{name}"),
    priority: 1
    shell:
        study.command("baselines/{name}")


rule train:
    """One model. Its checkpoints, in the same folder, outlive a failed job."""
    input:
        study.reads("train/{name}", "stores", "statistics", "models", "backgrounds", "fits"),
    output:
        done=study.done("train/{name}"),
        model=kept(layout.model("{name}")),
        summary=kept(layout.model_dir("{name}") / "summary.json"),
    log:
        study.log("train/{name}"),
    priority: 2  # the longest chain starts first
    threads: study.threads("train/{name}")
    resources:
        **study.resources("train/{name}"),
    shell:
        study.command("train/{name}")


rule backgrounds:
    """Writes data/<name>.zarr: forecasts by a frozen model, for the analysis to correct."""
    input:
        study.reads("backgrounds/{name}", "stores", "statistics", "models", "backgrounds"),
    output:
        done=study.done("backgrounds/{name}"),
    log:
        study.log("backgrounds/{name}"),
    priority: 2
    resources:
        **study.resources("backgrounds/{name}"),
    shell:
        study.command("backgrounds/{name}")
