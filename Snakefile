"""segcore: split images into meaningful regions without labelling any.

Read rules/ from top to bottom: inputs, methods, classes, results. For the graph of one run's stages, add
`--rulegraph` to its command.
"""


configfile: workflow.current_basedir.join("config.yaml").get_path_or_uri(secret_free=True)


include: "rules/common.smk"
include: "rules/inputs.smk"
include: "rules/methods.smk"
include: "rules/classes.smk"
include: "rules/results.smk"
include: "rules/upkeep.smk"
include: "rules/targets.smk"


rule all:
    input:
        rules.finish.output,
    default_target: True
