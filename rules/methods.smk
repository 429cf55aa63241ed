# From images to candidate segmentations. A rule serves every method and variant that has a step
# in its stage, and is left out when none has. segcore/methods/<method>/settings.py names the
# function of each step, and segcore/pipeline/stages.py lists the stages.
# After index, and before select:
#
#   objects       survey → objects → stitch
#   learned       survey → agglomerate → stitch
#   deep          survey → features → agglomerate → stitch
#   gest          superpixels → rag → embeddings → clusters → merge
#   redundancy    superpixels → rag → merge
#   pmcfa         voting → pmcfa
#   felzenszwalb  baseline
#   a function    function
#
# "The image" is read again by each stage, with the settings under "Reading images" in config.yaml. The first
# three methods read it tile by tile, at the scale that survey, region_size and tile_size imply.


# Makes  whole-image statistics: the intensity range, colour bins and object diameter
# From   the image
# With   objects, learned, deep: whether region_size is auto
use rule index as survey_shard with:
    input:
        engine.get_inputs("survey"),
    output:
        manifest=engine.get_manifest_path("survey"),
    log:
        engine.get_log_path("survey"),
    params:
        steps=engine.describe_steps("survey"),


# Makes  each tile's features, from a pretrained encoder
# From   the image, survey, encoder
# With   deep: encoder, model, region_size; device, gpu
# It takes all cores, so that one process at a time holds a machine's GPU.
use rule index as features_shard with:
    input:
        engine.get_inputs("features"),
    output:
        manifest=engine.get_manifest_path("features"),
    log:
        engine.get_log_path("features"),
    params:
        steps=engine.describe_steps("features"),
    threads: engine.resources.get_core_count
    resources:
        mem_mb=engine.resources.estimate_torch_memory,
        runtime=engine.resources.estimate_runtime,
        **engine.gpu | engine.resources.forward_overrides("features"),
    conda:
        "../envs/deep.yaml"


# Makes  each tile's candidate objects, with their confidences
# From   the image, survey
# With   objects: model, region_size; device, gpu
# With `device: cuda` it runs in PyTorch, and takes all cores as features_shard does.
use rule index as objects_shard with:
    input:
        engine.get_inputs("objects"),
    output:
        manifest=engine.get_manifest_path("objects"),
    log:
        engine.get_log_path("objects"),
    params:
        steps=engine.describe_steps("objects"),
    threads:
        (
            engine.resources.get_core_count
            if engine.uses_gpu("objects")
            else engine.resources.get_thread_count
        )
    resources:
        mem_mb=(
            engine.resources.estimate_torch_memory
            if engine.uses_gpu("objects")
            else engine.resources.estimate_memory
        ),
        runtime=engine.resources.estimate_runtime,
        **(engine.gpu if engine.uses_gpu("objects") else {})
        | engine.resources.forward_overrides("objects"),
    conda:
        "../envs/deep.yaml" if engine.uses_gpu("objects") else "../envs/segcore.yaml"


# Makes  each tile's superpixels from the boundary network, and their merge order
# From   the image, survey; for deep also features
# With   learned, deep: model, region_size, regions (above 256)
use rule index as agglomerate_shard with:
    input:
        engine.get_inputs("agglomerate"),
    output:
        manifest=engine.get_manifest_path("agglomerate"),
    log:
        engine.get_log_path("agglomerate"),
    params:
        steps=engine.describe_steps("agglomerate"),


# Makes  the image's candidates, by joining its tiles' fragments
# From   objects or agglomerate
# With   objects, learned, deep: model, region_size
use rule index as stitch_shard with:
    input:
        engine.get_inputs("stitch"),
    output:
        manifest=engine.get_manifest_path("stitch"),
    log:
        engine.get_log_path("stitch"),
    params:
        steps=engine.describe_steps("stitch"),


# Makes  superpixels, by mean shift, SLIC or a user's function, or from label files
# From   the image
# With   gest: superpixels, spatial_radius, range_radius, min_superpixel_size, stride
#        gest, redundancy: cell_size, compactness
#        redundancy: iterations, move_seeds
use rule index as superpixels_shard with:
    input:
        engine.get_inputs("superpixels"),
    output:
        manifest=engine.get_manifest_path("superpixels"),
    log:
        engine.get_log_path("superpixels"),
    params:
        steps=engine.describe_steps("superpixels"),


# Makes  the weighted region adjacency graph of the superpixels
# From   the image, superpixels
# With   gest: sigma
use rule index as rag_shard with:
    input:
        engine.get_inputs("rag"),
    output:
        manifest=engine.get_manifest_path("rag"),
    log:
        engine.get_log_path("rag"),
    params:
        steps=engine.describe_steps("rag"),


# Makes  an embedding of each node of the graph, from biased random walks
# From   rag
# With   gest: embedding, p, q, walks, walk_length, dimensions, window, epochs; seed
use rule index as embeddings_shard with:
    input:
        engine.get_inputs("embeddings"),
    output:
        manifest=engine.get_manifest_path("embeddings"),
    log:
        engine.get_log_path("embeddings"),
    params:
        steps=engine.describe_steps("embeddings"),


# Makes  a clustering of the nodes for every K of the sweep
# From   rag, embeddings
# With   gest: sweep, k, features
use rule index as clusters_shard with:
    input:
        engine.get_inputs("clusters"),
    output:
        manifest=engine.get_manifest_path("clusters"),
    log:
        engine.get_log_path("clusters"),
    params:
        steps=engine.describe_steps("clusters"),


# Makes  candidates from fine to coarse, by merging adjacent regions
# From   the image, superpixels, rag; for gest also clusters
# With   gest: connected, merge, min_contrast, similarity, anchor, min_region_share
#        redundancy: thresholds, delta1, delta2, backoff, levels, connected, min_region_share
use rule index as merge_shard with:
    input:
        engine.get_inputs("merge"),
    output:
        manifest=engine.get_manifest_path("merge"),
    log:
        engine.get_log_path("merge"),
    params:
        steps=engine.describe_steps("merge"),


# Makes  the blocks that best represent the image's colours and textures
# From   the image
# With   pmcfa: block_size, wavelet_levels, graph
use rule index as voting_shard with:
    input:
        engine.get_inputs("voting"),
    output:
        manifest=engine.get_manifest_path("voting"),
    log:
        engine.get_log_path("voting"),
    params:
        steps=engine.describe_steps("voting"),


# Makes  a candidate for every K, by priority flooding from confident seeds
# From   the image, voting
# With   pmcfa: min_regions, max_regions, block_size, wavelet_levels
use rule index as pmcfa_shard with:
    input:
        engine.get_inputs("pmcfa"),
    output:
        manifest=engine.get_manifest_path("pmcfa"),
    log:
        engine.get_log_path("pmcfa"),
    params:
        steps=engine.describe_steps("pmcfa"),


# Makes  one candidate, by scikit-image's Felzenszwalb
# From   the image
# With   felzenszwalb: scale, sigma, min_size
use rule index as baseline_shard with:
    input:
        engine.get_inputs("baseline"),
    output:
        manifest=engine.get_manifest_path("baseline"),
    log:
        engine.get_log_path("baseline"),
    params:
        steps=engine.describe_steps("baseline"),


# Makes  one candidate, by a user's function
# From   the image
# With   a variant: function, parameters, background
use rule index as function_shard with:
    input:
        engine.get_inputs("function"),
    output:
        manifest=engine.get_manifest_path("function"),
    log:
        engine.get_log_path("function"),
    params:
        steps=engine.describe_steps("function"),


# Makes  candidates that are another tool's results
# From   the image, and the label images or polygons in a variant's `from` directory
use rule index as imported_shard with:
    input:
        engine.get_inputs("imported"),
    output:
        manifest=engine.get_manifest_path("imported"),
    log:
        engine.get_log_path("imported"),
    params:
        steps=engine.describe_steps("imported"),
