# Targets for a part of a run.

# Makes  one stage's results for all images, and the index through which `open_run` finds them
# From   the stage's own rule: `rag` from `rag_shard`
for stage, target in STAGE_TARGETS.items():

    rule:
        name:
            stage
        input:
            engine.get_inputs(target),
        output:
            manifest=engine.get_manifest_path(target),
        log:
            engine.get_log_path(target),
        params:
            script=engine.script,
        localrule: True
        retries: 0
        conda:
            "../envs/segcore.yaml"
        shell:
            "{params.script:q} {output.manifest:q} {threads} {log:q}"


# Makes  any table, export or the report, by its path: results/labels/gest/cat.jpg.tif
# From   check_file, and through it finish or the export job of the image's shard
# The path is declared as the log of a rule without a command, which Snakemake never deletes or
# touches. It would do both to an output, and the user may have edited the file.
rule file:
    input:
        engine.list_file_inputs,
        engine.list_file_triggers,
    log:
        "{segcore_file}",
    wildcard_constraints:
        segcore_file=engine.file_pattern,
    localrule: True


# Makes  an error if the job did not write the file. Snakemake would create an empty log instead.
rule check_file:
    input:
        engine.plan.layout.jobs / "{rule}/{job}.json",
    output:
        touch(engine.plan.layout.jobs / "{rule}/{job}.files/{key}/{name}.checked"),
    log:
        engine.plan.layout.jobs / "{rule}/{job}.files/{key}/{name}.log",
    wildcard_constraints:
        rule="[^/]+",
        job="[^/]+",
        key="[^/]+",
        name=".+",
    params:
        path=lambda wildcards: engine.plan.layout.root / wildcards.name,
        error="was not written: its image failed, or this run has no use for it.",
    localrule: True
    retries: 0
    conda:
        "../envs/segcore.yaml"
    shell:
        "test -e {params.path:q} || (echo Error: {params.path:q} {params.error:q} | tee {log:q}; false)"


# Makes  `file` run although its path exists. The output is a temporary file older than any input.
rule outdated:
    input:
        engine.snakefile,
    output:
        touch(engine.trigger_directory / "{phase}"),
    localrule: True
