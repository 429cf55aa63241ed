"""Run a rule's job: job.py LIBRARY MANIFEST THREADS LOG."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

library, manifest, threads, log_file = sys.argv[1:]

# Import the code that the main process hashed, even in a conda environment without segcore.
spec = PathFinder.find_spec("segcore", [library])
sys.modules["segcore"] = module_from_spec(spec)
spec.loader.exec_module(sys.modules["segcore"])

from segcore.execution.job_process import main  # noqa: E402

main(Path(manifest), int(threads), Path(log_file))
