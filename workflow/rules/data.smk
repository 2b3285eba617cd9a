# A store is not declared as an output, since any of four rules may make it, and only the config says which.


checkpoint hash:
    """Whether inputs that were touched or moved have changed."""
    output:
        done=study.done("hash/{mark}"),
    log:
        study.log("hash/{mark}"),
    threads: 2
    shell:
        study.command("hash/{mark}")


rule borrow:
    """Writes data/<name>.zarr, a link to another study's store."""
    input:
        study.reads("borrow/{name}"),
    output:
        done=study.done("borrow/{name}"),
    log:
        study.log("borrow/{name}"),
    shell:
        study.command("borrow/{name}")


rule generate:
    """Writes data/<name>.zarr: a simulated atmosphere, satellite or station network."""
    input:
        study.reads("generate/{name}", "stores"),
    output:
        done=study.done("generate/{name}"),
    log:
        study.log("generate/{name}"),
    shell:
        study.command("generate/{name}")


rule ingest:
    """Writes data/<name>.zarr from the user's files."""
    input:
        study.reads("ingest/{name}", "stores"),
    output:
        done=study.done("ingest/{name}"),
    log:
        study.log("ingest/{name}"),
    threads: 2
    shell:
        study.command("ingest/{name}")


rule coarsen:
    """Writes data/<name>.zarr: block means of another store."""
    input:
        study.reads("coarsen/{name}", "stores"),
    output:
        done=study.done("coarsen/{name}"),
    log:
        study.log("coarsen/{name}"),
    shell:
        study.command("coarsen/{name}")


rule statistics:
    """Each channel's statistics over the training split."""
    input:
        study.reads("statistics/{of}", "stores"),
    output:
        done=study.done("statistics/{of}"),
        statistics=kept(layout.statistics("{of}")),
    log:
        study.log("statistics/{of}"),
    shell:
        study.command("statistics/{of}")


rule check:
    """Refuses a model that does not fit its data, before any training starts."""
    input:
        study.reads("check/all", "stores", "statistics"),
    output:
        done=study.done("check/all"),
    log:
        study.log("check/all"),
    shell:
        study.command("check/all")
