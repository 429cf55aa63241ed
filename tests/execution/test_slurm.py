import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from PIL import Image

from segcore.execution.manifests import read_manifest
from segcore.training.synthetic.nuclei import generate_nuclei

# Cancels the first job to finish a stage, noting what exists by then, while the command runs.
CANCEL_MIDWAY = """
"$@" &
until ls out/.segcore/jobs/agglomerate/*.json >/dev/null 2>&1; do
    kill -0 $! || exit 1
    sleep 0.1
done
scancel --state=RUNNING --user=root
find out/cache -name '*.h5' -printf '%p %T@\\n' | sort >before
wait $! || exit 1
find out/cache -name '*.h5' -printf '%p %T@\\n' | sort >after
squeue --noheader --states=all --format=%T >jobs
"""
POLLING_OPTIONS = [
    *("--slurm-init-seconds-before-status-checks", "1"),
    *("--seconds-between-status-checks", "2"),
]
LIST_GPUS = '"$@" && squeue --noheader --states=all --sort=i --format=%b >jobs'


pytestmark = pytest.mark.skipif(
    not (shutil.which("slurmctld") and os.geteuid() == 0), reason="needs Slurm's daemons, and root"
)


def build_node_command(project):
    return [
        "bash",
        str(Path(__file__).with_name("slurm_node.sh")),
        str(project.directory / "slurm"),
    ]


def build_slurm_command(*arguments, subcommand=("run", "photos")):
    prefix = [sys.executable, "-m", "segcore", *subcommand, "--output", "out", "--slurm"]
    return [*prefix, "--partition", "main", "--jobs", "2", *POLLING_OPTIONS, *arguments]


@pytest.mark.skipif(not find_spec("torch"), reason="the deep extra is not installed")
def test_only_the_encoder_job_requests_a_gpu(project):
    run = build_slurm_command("--method", "deep", "felzenszwalb", "--config", "gpu=1", "limit=1")
    run += ["--retries", "0"]
    output_text = project.run_process(
        [*build_node_command(project), "bash", "-c", LIST_GPUS, "-", *run]
    )
    jobs = (project.directory / "jobs").read_text().split()
    assert ["gpu" in job for job in jobs] == [False, True, False], jobs
    assert "The encoder ran on the CPU." in output_text  # the node's GPU is a fake


def test_a_fit_requests_its_gpu(project):
    project.add_ground_truth("a.png")
    project.run_jobs("index")
    fit = build_slurm_command(
        "--config", "gpu=a100-sxm4:1", "--retries", "0", subcommand=("fit", "photos", "truth")
    )
    output_text = project.run_process([*build_node_command(project), *fit], fails=True)
    assert "--gpus-per-node=a100-sxm4:1" in output_text  # the node lacks it, so Slurm rejects it
    assert "rule_fit" in output_text


def test_a_failed_submission_ends_the_run_with_its_cause(project):
    accounts = project.directory / "bin/sacctmgr"  # this node keeps no accounts
    accounts.parent.mkdir()
    accounts.write_text("#!/bin/sh\necho physics")
    accounts.chmod(0o755)
    variables = os.environ | {"PATH": f"{accounts.parent}:{os.environ['PATH']}"}
    run = [
        *build_node_command(project),
        *build_slurm_command("--account", "fysics", "--retries", "0"),
    ]
    assert "account fysics appears to be invalid" in project.run_process(
        run, fails=True, env=variables
    )


def test_shards_run_as_jobs_and_a_cancelled_one_resumes(project):
    for seed in range(3, 8):
        project.add_image(f"{seed}.png", seed)
    run = build_slurm_command("--config", "shard_size=4")
    project.run_process([*build_node_command(project), "bash", "-c", CANCEL_MIDWAY, "-", *run])

    before, after, jobs = (
        (project.directory / name).read_text().splitlines() for name in ("before", "after", "jobs")
    )
    assert jobs.count("COMPLETED") == 2
    assert "CANCELLED" in jobs
    assert set() < set(before) < set(after)
    project.assert_labels_match_api()


def test_one_image_runs_as_several_jobs(project):
    shutil.rmtree(project.images)
    project.images.mkdir()
    Image.fromarray(generate_nuclei(60, seed=1, size=560, diameter=24)[0]).save(
        project.images / "slide.png"
    )
    run = build_slurm_command("--method", "objects", "--config", "shard_size=2", "tile_size=192")
    output_text = project.run_process([*build_node_command(project), *run])
    manifests = project.output.glob(".segcore/jobs/objects/*.json")
    assert sorted(read_manifest(path).computed_count for path in manifests) == [4, 5], output_text
    project.assert_labels_match_api("objects", tile_size=192)


OWN_RULES = """
module segcore:
    snakefile: {snakefile!r}
    config: {{"images": "generated", "output": "out", "methods": ["felzenszwalb"]}}

use rule * from segcore exclude all as segcore_*

rule all:
    input: "copy.csv", expand("generated/{{name}}.png", name=["a", "b"])
    default_target: True

rule generate:
    input: "photos/{{name}}.png"
    output: "generated/{{name}}.png"
    shell: "cp {{input}} {{output}}"

rule copy:
    input: "out/per_image.csv"
    output: "copy.csv"
    shell: "cp {{input}} {{output}}"
"""


def test_own_rules_run_before_and_after_the_module(project):
    snakefile = OWN_RULES.format(snakefile=str(project.checkout / "Snakefile"))
    (project.directory / "Snakefile").write_text(snakefile)
    run = [sys.executable, "-m", "snakemake", "--profile", project.checkout / "profiles/slurm"]
    run += ["--default-resources", "slurm_partition=main", "--retries", "0", *POLLING_OPTIONS]
    project.run_process([*build_node_command(project), *run])
    rows = (project.directory / "copy.csv").read_text().splitlines()[1:]
    assert [row.partition(",")[0] for row in rows] == ["a.png", "b.png"]
