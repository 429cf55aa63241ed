# From candidates to the files that users open.


# Makes  the selection of one candidate for each image, without ground truth
# From   stitch, merge, pmcfa, baseline or imported; for `select: redundancy` also the image
# With   each method's select, or its regions, detail, min_size, k, levels, boundary_weight or level
use rule index as select_shard with:
    input:
        engine.get_inputs("select"),
    output:
        manifest=engine.get_manifest_path("select"),
    log:
        engine.get_log_path("select"),
    params:
        steps=engine.describe_steps("select"),


# Makes  labels/<method>/cat.jpg.tif and the other exports at full size, by the writers that
#        segcore/config/exports.py names; their rows of per_image.csv; and set-aside/
# From   the image's file, its candidates, select
# With   exports, simplify, bands, intensity_range
use rule index as export_shard with:
    input:
        engine.get_inputs("export"),
    output:
        manifest=engine.get_manifest_path("export"),
    log:
        engine.get_log_path("export"),
    params:
        steps=engine.describe_steps("export"),


# Makes  the scores of the selected labels and of every candidate
# From   the image's file and ground truth, its candidates, select
# With   evaluation: void, classes, boundaries
use rule index as evaluate_shard with:
    input:
        engine.get_inputs("evaluate"),
    output:
        manifest=engine.get_manifest_path("evaluate"),
    log:
        engine.get_log_path("evaluate"),
    params:
        steps=engine.describe_steps("evaluate"),


# Makes  the tables and report.html. The declared ones have new paths whenever the results change,
#        and are copied to the top of the output directory.
# From   the rows and failures of every shard
use rule demo as tables with:
    input:
        engine.get_inputs("tables"),
    output:
        manifest=engine.get_manifest_path("tables"),
        page=report(
            engine.get_table_path("report.html"), category="Report", labels={"page": "report"}
        ),
        **{
            name: report(
                engine.get_table_path(f"{name}.csv"), category="Tables", labels={"table": name}
            )
            for name in TABLES
        },
    log:
        engine.get_log_path("tables"),
    localrule: True


# Makes  the summary. Only this rule fails if an image failed, so the others keep their outputs.
# From   tables
use rule demo as finish with:
    input:
        engine.get_inputs("finish"),
    output:
        manifest=engine.get_manifest_path("finish"),
    log:
        engine.get_log_path("finish"),
    localrule: True
    retries: 0
