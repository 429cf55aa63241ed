import csv
import json
import shutil
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data

import segcore
from segcore.cli import prune
from segcore.config.parsing import parse_settings
from segcore.config.schema import Settings
from segcore.execution import job_process
from segcore.execution.output_directory import prepare_output_directory
from segcore.execution.planner.planning import build_plan

CHECKOUT = Path(__file__).parents[2]


class Project:
    """A user's directory, with three small photos, in which real Snakemake runs."""

    def __init__(self, directory):
        self.directory = directory
        self.checkout = CHECKOUT
        self.images, self.output = directory / "photos", directory / "out"
        self.config = {"images": str(self.images), "output": str(self.output)}
        self.config["methods"] = ["learned"]
        for seed, name in enumerate(["a.png", "b.png", "day 1/c.png"]):
            self.add_image(name, seed)

    def add_image(self, name, seed, size=(90, 120)):
        top, left = np.random.default_rng(seed).integers(0, 60, 2)
        path = self.images / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(data.coffee()[top::3, left::3][: size[0], : size[1]]).save(path)
        return path

    def add_ground_truth(self, name, columns=60):
        path = self.directory / "truth" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.tile(np.arange(120) >= columns, (90, 1)).astype(np.uint8)).save(path)
        self.config["ground_truth"] = str(self.directory / "truth")
        return path

    def use_copy_of_code(self):
        """Run from a copy that the test may edit. Compiled kernels stay valid."""
        self.checkout = self.directory / "checkout"
        for name in ("segcore", "rules", "scripts", "envs", "profiles"):
            shutil.copytree(CHECKOUT / name, self.checkout / name)
        for name in ("Snakefile", "config.yaml"):
            shutil.copy(CHECKOUT / name, self.checkout)

    def append_code(self, module, code):
        with (self.checkout / "segcore" / module).open("a") as file:
            file.write(code)

    def build_command(self, *arguments, cores=1, **config):
        settings = self.directory / "settings.json"
        settings.write_text(json.dumps(self.config | config))
        return [
            *(sys.executable, "-m", "snakemake", *arguments, "--cores", str(cores)),
            *("--snakefile", str(self.checkout / "Snakefile"), "--configfile", str(settings)),
        ]

    def run_process(self, command, *, fails=False, cwd=None, **options):
        """Run a command, check how it ended, and return all that it printed."""
        cwd = cwd or self.directory
        cwd.mkdir(exist_ok=True)
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, cwd=cwd, text=True, timeout=900, **streams, **options)
        assert (done.returncode != 0) == fails, done.stdout
        return done.stdout

    def run_snakemake(self, *arguments, fails=False, cwd=None, env=None, **config):
        return self.run_process(
            self.build_command(*arguments, **config), fails=fails, cwd=cwd, env=env
        )

    def build_plan(self, jobs=1, **config):
        return build_plan(
            parse_settings(Settings, self.config | config, base=self.directory),
            self.directory,
            jobs,
        )

    def run_jobs(self, target="finish", **config):
        """Run the target's missing jobs in this process, and list them: quick, and patchable."""
        plan, members = self.build_plan(**config)
        required = set(plan.list_jobs(target))
        for job in reversed(plan.job_names):  # in reverse topological order
            if job in required:
                required.update(plan.list_input_jobs(job))
        jobs = [
            job
            for job in plan.job_names
            if job in required and not plan.get_manifest_path(job).exists()
        ]
        if jobs:
            prepare_output_directory(plan, members, {job.rule for job in jobs})
        for job in jobs:
            job_process.run_job(plan, job, threads=1)
        return jobs

    def prune(self, dry_run=False):
        prune.run_command(Namespace(output=self.output, dry_run=dry_run))

    def list_files(self, pattern):
        """The output's files that match, by relative path."""
        paths = (path for path in self.output.glob(pattern) if path.is_file())
        return sorted(str(path.relative_to(self.output)) for path in paths)

    def run_cli(self, *arguments, **options):
        return self.run_process([sys.executable, "-m", "segcore", *map(str, arguments)], **options)

    def get_write_times(self, directory="cache"):
        """Return the modification time of each file, to detect later writes."""
        files = (self.output / directory).rglob("[!.]*.*")
        return {path: path.stat().st_mtime_ns for path in files if path.is_file()}

    def count_new_artifacts(self, before):
        """Count by stage the artifacts written since the snapshot `before`."""
        written = self.get_write_times().items() - before.items()
        stages = [path.parts[-3] for path, _ in written if path.suffix == ".h5"]
        return {stage: stages.count(stage) for stage in stages}

    def read_table(self, name):
        path = self.output / f"{name}.csv"
        with path.open(newline="", encoding="utf-8-sig", errors="surrogateescape") as file:
            return list(csv.DictReader(file))

    def read_labels(self, image, run="learned"):
        return tifffile.imread(self.output / "labels" / run / f"{image}.tif")

    def assert_labels_match_api(self, run="learned", method=None, **settings):
        """Every image's exported labels equal those of `segcore.segment`."""
        for path in self.images.rglob("[!.]*.png"):
            expected = segcore.segment(path, method=method or run, **settings)
            assert np.array_equal(self.read_labels(path.relative_to(self.images), run), expected), (
                path
            )


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
