# From segmentations to classes that are consistent across images, and to tracks. `export` and
# `evaluate` apply the classifier to each image's features.


# Makes  each region's features and measurements, and the annotated regions
# From   the image's file and annotations, its tiles and candidates, select
# With   bands
use rule index as describe_shard with:
    input:
        engine.get_inputs("describe"),
    output:
        manifest=engine.get_manifest_path("describe"),
    log:
        engine.get_log_path("describe"),
    params:
        steps=engine.describe_steps("describe"),


# Makes  each method's classifier, and models/classes-<method>.npz, in a step of the whole set
# From   describe: all annotated regions, and a sample of the others
# With   classes: count, examples, model; seed
use rule demo as classifier with:
    input:
        engine.get_inputs("classifier"),
    output:
        manifest=engine.get_manifest_path("classifier"),
    log:
        engine.get_log_path("classifier"),
    params:
        steps=engine.describe_steps("classifier"),
    resources:
        mem_mb=engine.resources.estimate_memory,
        runtime=engine.resources.estimate_runtime,


# Makes  the links between the regions of consecutive frames
# From   the image's file and edited labels, its tiles and candidates, select
# With   tracking: max_distance, max_gap, divisions
use rule index as track_shard with:
    input:
        engine.get_inputs("track"),
    output:
        manifest=engine.get_manifest_path("track"),
    log:
        engine.get_log_path("track"),
    params:
        steps=engine.describe_steps("track"),
