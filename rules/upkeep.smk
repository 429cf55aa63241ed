# Targets other than the default.


# Makes  replacements for damaged artifacts and exports
# From   every file of a shard
use rule index as check with:
    input:
        engine.get_inputs("check"),
    output:
        manifest=engine.get_manifest_path("check"),
    log:
        engine.get_log_path("check"),


# Makes  replacements for damaged tables, and a count of the repaired files
# From   check, tables
use rule demo as verify with:
    input:
        engine.get_inputs("verify"),
    output:
        manifest=engine.get_manifest_path("verify"),
    log:
        engine.get_log_path("verify"),
    localrule: True


# Makes  models/<method>.npz, in a step of the whole set
# From   every image that has ground truth
# With   fit: method, from_scratch, effort; that method's model, region_size and encoder;
#        evaluation: void, classes; seed, device, gpu, and the settings for reading images
use rule demo as fit with:
    input:
        engine.get_inputs("fit"),
    output:
        manifest=engine.get_manifest_path("fit"),
    log:
        engine.get_log_path("fit"),
    params:
        steps=engine.describe_steps("fit"),
    threads: engine.resources.get_core_count
    resources:
        mem_mb=engine.resources.estimate_torch_memory,
        runtime=engine.resources.estimate_fit_runtime,
        **engine.gpu,
    conda:
        "../envs/deep.yaml"
