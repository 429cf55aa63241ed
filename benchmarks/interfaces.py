"""Each method, export and score through Python, Snakemake and the command.

Every measurement is a new process that reads the files. For a method, the workflow also writes its
cache, the default exports, the tables and the report. Exports and scores start from the cached
results of `learned`. The baseline, `peer`, is a plain loop of Felzenszwalb over the same files.
"""

import argparse
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from photos import write_dataset
from usage import Usage, build_snakemake_arguments, measure_command

from segcore.config.pipelines import build_pipelines
from segcore.config.schema import METHODS, Settings
from segcore.store.export_formats import EXPORTS

INTERFACES = ("python", "snakemake", "command")


@dataclass
class BenchmarkCase:
    """A workload: as Python code run for each image `path`, and as workflow settings."""

    setup: str
    call: str
    config: tuple[str, ...] = ()
    output: str = "learned"

    def build_arguments(self, interface: str, cores: int) -> list:
        """Return the interpreter arguments for `interface`, which is one of `INTERFACES`."""
        if interface == "snakemake":
            return build_snakemake_arguments(
                cores, "images=images", f"output={self.output}", *self.config
            )
        if interface == "command":
            run = ["-m", "segcore", "run", "images", "--output", self.output, "--cores", cores]
            return [*run, "--config", *self.config]
        loop = f"for path in Path('images').iterdir(): {self.call}"
        return ["-c", f"from pathlib import Path; {self.setup}\n{loop}"]


def build_method_case(name: str) -> BenchmarkCase:
    return BenchmarkCase(
        "import segcore", f"segcore.segment(path, '{name}')", (f"methods={name}",), name
    )


def build_cached_result_case(setup: str, call: str, *config: str) -> BenchmarkCase:
    """Build a case whose `call` takes each cached `result` of `learned`."""
    setup = f"import segcore; run = segcore.open_run('learned'); {setup}"
    call = f"result = run.result(path.name, 'learned'); {call}"
    return BenchmarkCase(setup, call, ("methods=learned", *config))


def build_export_case(export_format: str) -> BenchmarkCase:
    settings = Settings(methods=["learned"], exports=[export_format])
    writer = build_pipelines(settings, Path.cwd())["learned"].exports[export_format].function
    module, function = writer.module, writer.name
    call = f"{function}(Path(f'{{path.stem}}.{export_format}'), result.segmentation)"
    return build_cached_result_case(
        f"from {module} import {function}", call, f"exports={export_format}"
    )


def build_score_case(boundaries: str) -> BenchmarkCase:
    setup = "ground_truths = {path.stem: path for path in Path('truth').iterdir()}"
    with_boundaries = boundaries != "none"
    call = (
        f"segcore.evaluate(result.labels, ground_truths[path.stem], boundaries={with_boundaries})"
    )
    if boundaries == "sweep":  # `segcore.evaluate` takes one segmentation
        setup += "; from segcore.io.annotations.ground_truth import read_ground_truth"
        setup += "; from segcore.metrics.image import score_planes"
        call = (
            "score_planes(result.segmentation, result.candidates, "
            "[read_ground_truth(ground_truths[path.stem])], boundaries='sweep')"
        )
    config = "exports=[]", "ground_truth=truth", f"evaluation={{boundaries: {boundaries}}}"
    return build_cached_result_case(setup, call, *config)


CASES = {
    "peer": BenchmarkCase(
        "from skimage import io, segmentation",
        "segmentation.felzenszwalb(io.imread(path), scale=400, sigma=0.8, min_size=1000)",
    ),
    **{name: build_method_case(name) for name in METHODS},
    **{
        export_format: build_export_case(export_format)
        for export_format in EXPORTS
        if export_format != "classes"
    },
    "region-scores": build_score_case("none"),
    "boundary-scores": build_score_case("selected"),
    "boundary-sweep": build_score_case("sweep"),
}


def measure_case(name: str, interface: str, directory: Path, cores: int, *, cold: bool) -> Usage:
    """Run case `name` in `directory` without its cached outputs; if `cold`, also recompile."""
    case, learned_output = CASES[name], directory / "learned"
    if name in METHODS:
        shutil.rmtree(directory / name, ignore_errors=True)
    elif name != "peer" and not learned_output.exists():
        measure_command(CASES["learned"].build_arguments("command", cores), directory)
    if name not in METHODS and interface != "python":
        for stale in (*EXPORTS, "cache/evaluate"):
            shutil.rmtree(learned_output / stale, ignore_errors=True)
        for manifest in learned_output.glob(".segcore/jobs/evaluate/*.json"):
            manifest.unlink()
    with tempfile.TemporaryDirectory() as empty_cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": empty_cache} if cold else None
        return measure_command(case.build_arguments(interface, cores), directory, environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="such as BSDS500/images/val")
    parser.add_argument("ground_truth", type=Path, help="such as BSDS500/groundTruth/val")
    parser.add_argument("--count", type=int, default=1)
    parser.add_argument("--megapixels", type=float, default=0.15)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument(
        "--cold", action="store_true", help="compile the kernels for every measurement"
    )
    parser.add_argument("--features", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    options = parser.parse_args()

    print(f"{'':<27}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'CPU ratio':>11}{'MB ratio':>10}")
    baseline = None
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_dataset(
            options.images, options.ground_truth, directory, options.count, options.megapixels
        )
        for case in options.features:
            for interface in ["python"] if case == "peer" else options.interfaces:
                usage = measure_case(case, interface, directory, options.cores, cold=options.cold)
                if case == "peer":
                    baseline = usage
                row = f"{usage.wall_seconds:>8.1f}{usage.cpu_seconds:>8.1f}"
                row += f"{usage.peak_megabytes:>9.0f}"
                if baseline:
                    row += f"{usage.cpu_seconds / baseline.cpu_seconds:>11.2f}"
                    row += f"{usage.peak_megabytes / baseline.peak_megabytes:>10.2f}"
                print(f"{case:<17}{interface:<10}{row}", flush=True)


if __name__ == "__main__":
    main()
