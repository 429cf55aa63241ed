# Indexing and downloading a run's inputs. The other rules inherit from the first two: `index`
# runs for each shard of the images, and `demo` once for the whole set.


# Makes  the plan again, after the user's own rules have written images, masks or labels
# From   those rules' outputs in the input directories; without any, it is left out
# A cluster job loads the saved plan, and with a checkpoint would also build the whole DAG.
if workflow.is_main_process:

    checkpoint scan:
        input:
            engine.list_upstream_files,
        output:
            touch(engine.scan_marker),
        localrule: True


# Makes  the digest and format of each input file, from which cache keys are computed
# From   the files whose size or timestamps have changed
# With   images, ground_truth, limit, shard_size
rule index:
    input:
        engine.get_inputs("index"),
    output:
        manifest=engine.get_manifest_path("index"),
    log:
        engine.get_log_path("index"),
    params:
        script=engine.script,
    threads: engine.resources.get_thread_count
    resources:
        mem_mb=engine.resources.estimate_memory,
        runtime=engine.resources.estimate_runtime,
    group:
        engine.resources.get_group
    conda:
        "../envs/segcore.yaml"
    shell:
        "{params.script:q} {output.manifest:q} {threads} {log:q}"


# Makes  demo/: sample images, some with ground truth, when `images` is not set
rule demo:
    output:
        manifest=engine.get_manifest_path("demo"),
    log:
        engine.get_log_path("demo"),
    params:
        script=engine.script,
    localrule: True
    conda:
        "../envs/segcore.yaml"
    shell:
        "{params.script:q} {output.manifest:q} {threads} {log:q}"


# Makes  a copy of the encoder in the hub's cache, since compute nodes are often offline
# With   deep: encoder
use rule demo as encoder with:
    input:
        engine.get_inputs("encoder"),
    output:
        manifest=engine.get_manifest_path("encoder"),
    log:
        engine.get_log_path("encoder"),
    localrule: True
    conda:
        "../envs/deep.yaml"
