"""Output directories of version 0.1.0, which stored the plan's steps instead of an index."""

from typing import Any

from segcore.store.files import delete_path, hash_json, read_json, write_json
from segcore.store.layout import OutputLayout

# The defaults of version 0.1.0 that have changed since, by method.
FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "learned": {"region_size": None},
    "deep": {"region_size": None, "encoder": "facebook/dinov2-small"},
    "gest": {"select": "mean_k", "sweep": list(range(2, 25)), "similarity": 0.995},
}


def has_run(layout: OutputLayout) -> bool:
    """Return whether the output directory `layout` holds a run of format 1."""
    return (layout.state / "plan.json").is_file()


def read_run(layout: OutputLayout) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Convert a run to the JSON data of format 2, without writing.

    Args:
        layout: An output directory of format 1.

    Returns:
        The content of run.json, and that of each index shard by name.
    """
    plan = read_json(layout.state / "plan.json")
    steps, ancestors = plan["steps"], dict[str, list[str]]()
    for key, step in steps.items():  # parents come first
        ancestors[key] = [
            step_id for parent in step.get("parents", {}).values() for step_id in ancestors[parent]
        ] + [key]
    stages = {key: step["stage"] for key, step in steps.items() if step.get("stage")}
    required_sources = {
        step_id: sorted(
            {steps[ancestor].get("source", "") for ancestor in ancestors[step_id]} - {""}
        )
        for step_id in stages
    }

    def convert_method(roles: dict[str, str]) -> dict[str, Any]:
        return {
            "analysis": steps[roles["picture"]]["settings"] | steps[roles["labels"]]["settings"],
            "labels": "labels" if "export labels" in roles else None,
            "roles": {role: key for role, key in roles.items() if key in stages},
            "stages": {stages[key]: key for key in ancestors[roles["labels"]] if key in stages},
        }

    def convert_entry(sources: dict[str, Any]) -> dict[str, Any]:
        artifacts = {}
        for step in (step for step in stages if sources.keys() >= {*required_sources[step]}):
            key = hash_json([step, *(sources[name]["digest"] for name in required_sources[step])])
            artifacts[step] = f"cache/{stages[step]}/{key[:2]}/{key}.h5"
        return {"sources": sources, "artifacts": artifacts}

    index_shards = {}
    for shard in plan["shards"]:
        index = layout.state / f"shards/{shard}/index.{plan['digests']['index'][:12]}.json"
        entries = read_json(index)["entries"] if index.exists() else {}
        index_shards[shard] = {image: convert_entry(sources) for image, sources in entries.items()}
    metadata = {name: plan[name] for name in ("format", "settings", "versions", "folders")}
    metadata["methods"] = {
        name: convert_method(pipeline["steps"]) for name, pipeline in plan["recipes"].items()
    }
    metadata["manifest"] = f".segcore/tables.{plan['digests']['tables'][:12]}.json"
    return metadata | {"parts": plan["shards"]}, index_shards


def upgrade_run(layout: OutputLayout) -> None:
    """Convert the metadata in `layout` to format 2. Artifacts, exports and journals stay valid."""
    metadata, index_shards = read_run(layout)
    for name, shard in index_shards.items():
        write_json(layout.indexes / f"{name}.json", shard)
    write_json(layout.run, metadata)
    tables = [
        sha256 for path in layout.state.glob("tables.*") for sha256 in read_json(path)["hashes"]
    ]
    for sha256 in (*tables, *(path.name for path in layout.state.glob("models/*"))):
        write_json(layout.checksum_records / sha256, None)
    for pattern in ("plan.json", "*.*.json", "shards", "models"):
        for path in list(layout.state.glob(pattern)):
            delete_path(path)
