"""Naming each job, which decides whether it runs.

A name consists of the shard index, a hash of all that the job depends on, and the ID of the run
that first needed it. The hash covers the names of the job's inputs, so Snakemake sees any change
as missing outputs of all downstream jobs, whatever its working directory.

The name of an unsharded job is part of its rule, and so is fixed once the Snakefile is parsed. If
the run is planned again after that, a file beside the manifest holds the job's actual key.
"""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from segcore.execution.manifests import ShardMembers, encode_members, read_manifest
from segcore.execution.plan import JobId, Plan
from segcore.execution.planner.label_files import has_same_labels
from segcore.pipeline.code_digests import hash_code
from segcore.pipeline.references import FunctionReference
from segcore.store.files import delete_path, hash_file, hash_json, is_file, read_json, write_json
from segcore.store.layout import get_export_suffix, is_directory_export


def assign_job_names(
    plan: Plan, shards: list[ShardMembers], declared_names: Mapping[JobId, str] = {}
) -> None:
    """Give each job its previous name if that result is still valid, and otherwise a new one.

    Args:
        plan: The plan, whose `job_names` and `job_keys` are filled in.
        shards: The members of each shard.
        declared_names: The `job_names` of an earlier plan, which unsharded jobs keep.
    """
    shard_digests = [
        hash_json(
            [plan.source_directories, plan.shard_count, plan.large_images, encode_members(members)]
        )
        for members in shards
    ]
    for name, rule in plan.rules.items():
        code_digest = hash_code(FunctionReference.from_function(rule.function).module)
        rule_digest = hash_json(
            [name, code_digest, [plan.step_ids[step] for step in rule.steps], rule.extra_key_inputs]
        )
        directory = plan.layout.jobs / name
        retried = {path.stem for path in directory.glob("*.retry")}
        manifests = {
            _read_key(path): path
            for path in directory.glob("*.json")
            if path.stem not in retried and name not in plan.forced_rules
        }
        for job in plan.list_jobs(name):
            inputs = [
                plan.job_keys[item] + plan.job_names[item] for item in plan.list_input_jobs(job)
            ]
            shard = None if job.shard is None else shard_digests[job.shard]
            key = f"{job.shard or 0}-{hash_json([rule_digest, shard, inputs])[:12]}"
            is_valid = key in manifests and _has_outputs(plan, job, manifests[key], shards)
            plan.job_names[job] = manifests[key].stem if is_valid else f"{key}+{plan.run_id}"
            plan.job_keys[job] = key
            if job.shard is None and job in declared_names:
                plan.job_names[job] = declared_names[job]
    _list_files.cache_clear()


def write_job_keys(plan: Plan) -> None:
    """Record each key in `plan` that its job's name lacks, and delete that job's old manifest."""
    for job, key in plan.job_keys.items():
        if job.shard is None and _read_key(manifest := plan.get_manifest_path(job)) != key:
            delete_path(manifest)
            write_json(manifest.with_suffix(".key"), key)


def _read_key(manifest: Path) -> str:
    key_path = manifest.with_suffix(".key")
    return read_json(key_path) if is_file(key_path) else manifest.stem.partition("+")[0]


def _has_outputs(plan: Plan, job: JobId, manifest: Path, shards: list[ShardMembers]) -> bool:
    """Whether a finished job's published files still exist. Snakemake checks only its manifest."""
    root = plan.layout.root
    if job.shard is None:
        return all(
            is_file(root / name) and (sha256 is None or sha256 == hash_file(root / name))
            for name, sha256 in read_manifest(manifest).registered_outputs.items()
        )
    if job.rule == "index":
        return has_same_labels(plan, manifest, shards[job.shard])
    if job.rule != "export":
        return True
    is_present: list[bool] = []
    for directory, method in plan.exports:
        files = _list_files(root / directory / method, is_directory_export(directory))
        suffix = get_export_suffix(directory)
        is_present += (image + suffix in files for image in shards[job.shard])
    return all(is_present) or sum(is_present) >= read_manifest(manifest).file_count


@cache
def _list_files(directory: Path, lists_directories: bool) -> set[str]:
    names: set[str] = set()
    for parent, subdirectories, files in os.walk(directory):
        prefix = f"{parent}/"[len(str(directory)) + 1 :]
        names.update(prefix + name for name in (subdirectories if lists_directories else files))
    return names
