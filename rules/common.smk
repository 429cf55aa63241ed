# A job is one stage over one shard of the images, or over the whole set. Each method declares its
# steps once, in its settings class, and `segcore.segment` runs the same steps in memory.
#
#   engine.get_inputs(stage)          the manifests of the stages whose results its steps read
#   engine.get_manifest_path(stage)   a small file that represents the finished job; the results
#                                     are cache/<stage>/<key>.h5, one for each image and step
#   engine.describe_steps(stage)      the functions that it calls in this run, with their settings,
#                                     for Snakemake to show; the job reads them from the plan
#
# `use rule index as …` makes a job for each shard, and `use rule demo as …` one for the whole set.
# The comment above a rule lists its outputs (Makes), inputs (From) and settings (With).
# `engine` is the adapter between these rules and the plan; see docs/architecture.md.
# The rule `rag_shard` runs the stage rag on one shard, and the target `rag` (targets.smk) on all.

import sys
from pathlib import Path

# A checkout runs its own code, whatever is installed.
checkout = Path(str(workflow.current_basedir)).parent
if (checkout / "segcore").is_dir():
    sys.path.insert(0, str(checkout))

from segcore.store.layout import TABLES
from segcore.execution.planner.rule_graph import STAGE_TARGETS
from segcore.execution.snakemake_adapter import SnakemakeAdapter

engine = SnakemakeAdapter(config, workflow, checkpoints)
