"""The tables and exports that Snakemake can be asked for by path, and the jobs that write them."""

import re
from collections.abc import Iterable
from pathlib import Path

from segcore.core.errors import UsageError, format_unknown_name
from segcore.execution.manifests import ShardMembers
from segcore.execution.plan import JobId, Plan
from segcore.store.export_formats import EXPORTS
from segcore.store.layout import SUMMARY_FILES, get_export_suffix, get_shard_index


def build_target_pattern(plan: Plan, output_paths: Iterable[str]) -> str:
    """Build a regular expression for the path of any table, export or report of a run.

    Args:
        plan: The run's plan.
        output_paths: The spellings of the output directory. Snakemake compares paths as text.

    Returns:
        The expression. It also matches the formats that the setting `exports` omits.
    """
    prefixes = (re.escape(f"{path}/".removeprefix("./")) for path in output_paths)
    exports = {*plan.exports, *((name, method) for name in EXPORTS for method in plan.pipelines)}
    names = [*map(re.escape, SUMMARY_FILES)]
    names += (
        re.escape(f"{directory}/{method}/") + ".+" + re.escape(get_export_suffix(directory))
        for directory, method in exports
    )
    return f"(?:{'|'.join(sorted(prefixes))})(?:{'|'.join(sorted(names))})"


def find_target_job(plan: Plan, name: Path, shards: list[ShardMembers] | None = None) -> JobId:
    """Find the job after which a file is up to date.

    Args:
        plan: The run's plan.
        name: A path that matches `build_target_pattern`, relative to the output directory.
        shards: The members of each shard, if the image name is to be validated.

    Returns:
        `finish` for a table or the report, or the `export` job of the image's shard.

    Raises:
        UsageError: The run has no such export or image.
    """
    if str(name) in SUMMARY_FILES:
        return JobId("finish")
    for directory, method in plan.exports:
        if name.is_relative_to(parent := f"{directory}/{method}"):
            image = str(name.relative_to(parent)).removesuffix(get_export_suffix(directory))
            shard_index = get_shard_index(image, plan.shard_count)
            if shards is not None and image not in shards[shard_index]:
                images = [item for members in shards for item in members]
                raise UsageError(format_unknown_name("image", image, images))
            return JobId("export", shard_index)
    raise UsageError(f"This run does not write {name.parts[0]}/. See the setting `exports`.")
