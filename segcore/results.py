"""Opening a run from Python. Results are read from files, and no lock is taken."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from segcore.core.errors import UsageError, format_unknown_name
from segcore.core.image import Image
from segcore.image_result import Result
from segcore.store.edited_files import list_edited_images
from segcore.store.files import is_file
from segcore.store.layout import REQUIRED_TABLES
from segcore.store.runs import StoredRun
from segcore.store.tables import read_table


def open_run(output: str | Path) -> Run:
    """Open the latest run in an output directory, without modifying it.

    Args:
        output: The output directory, of this or any earlier release.

    Returns:
        The run, whose tables and results are loaded on first access. If it ended at a stage, as
        `snakemake rag` does, it has the results that are computed, and no tables.

    Examples:
        >>> run = segcore.open_run("results")
        >>> run.scores
        >>> result = run.result("cat.jpg", "learned")
        >>> finest, coarsest = result.candidates[0], result.candidates[-1]
    """
    return Run(output)


class Run:
    """A run's settings, tables and results.

    Args:
        output: The output directory.
        tables: Tables that the caller has in memory, by name, which are then not read.
    """

    def __init__(self, output: str | Path, tables: dict[str, pd.DataFrame] | None = None) -> None:
        self._tables = tables or {}
        self._stored = stored = StoredRun(output)
        self.output: Path = stored.layout.root
        self.methods: list[str] = list(stored.metadata.methods)
        self.settings: dict[str, Any] = stored.metadata.settings
        self.versions: dict[str, str] = stored.metadata.versions

    @cached_property
    def images(self) -> list[str]:
        """The names of the run's images, sorted."""
        return sorted(image for image, _ in self._stored.iter_image_entries())

    @cached_property
    def per_image(self) -> pd.DataFrame:
        """One row per image and method. `fitted_on` marks images that its model has seen."""
        return self._read_table("per_image")

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row per method: `images`, mean `regions` and `seconds`, and the set's scores."""
        return self._read_table("scores")

    @cached_property
    def regions(self) -> pd.DataFrame:
        """One row per region of every `image` and `method`, with its measurements."""
        return self._read_table("regions")

    @cached_property
    def groups(self) -> pd.DataFrame:
        """With `metadata.group_by`: one row per group and method, with its `count` and medians."""
        return self._read_table("groups")

    @cached_property
    def failures(self) -> pd.DataFrame:
        """`image`, `stage` and `reason`."""
        return self._read_table("failures")

    @cached_property
    def repeats(self) -> pd.DataFrame:
        """For variants with `seeds`: each score's mean, and standard deviation `<score>_sd`."""
        return self._read_table("repeats")

    @cached_property
    def levels(self) -> pd.DataFrame:
        """The set's scores for each `method` at each `level` of its sweep: K, `detail`, etc."""
        return self._read_table("levels")

    @cached_property
    def delta_k(self) -> pd.DataFrame:
        """For methods selected by redundancy: `delta_k` for each `image`, `method` and `truth`."""
        return self._read_table("delta_k")

    @cached_property
    def classes(self) -> pd.DataFrame:
        """With `classes` set: each class's `regions`, area and `share` of each image."""
        return self._read_table("classes")

    @cached_property
    def class_accuracy(self) -> pd.DataFrame:
        """With class annotations: the cross-validated `accuracy` by `method` and `class`."""
        return self._read_table("class_accuracy")

    @cached_property
    def frames(self) -> pd.DataFrame:
        """One row per plane or volume of each stack, with its `count` of regions."""
        return self._read_table("frames")

    @cached_property
    def tracks(self) -> pd.DataFrame:
        """With `tracking`: one row per track, with its parent, duration, displacement and speed."""
        return self._read_table("tracks")

    def list_edited_images(self, method: str) -> list[str]:
        """List the images whose label file is edited now, whether or not a run has measured it.

        Args:
            method: One of `methods`.

        Returns:
            The image names in ascending order.
        """
        if method not in self.methods:
            raise UsageError(format_unknown_name("method", method, self.methods))
        directory = self._stored.metadata.methods[method].labels_directory or "labels"
        return list_edited_images(self._stored.layout, (directory, method))

    def results(self, image: str) -> dict[str, Result]:
        """Open every method's result for one image.

        Args:
            image: The image's name in `images`.

        Returns:
            The results by method name. They share the opened image.
        """
        entry, opened_images = self._stored.get_image_entry(image), dict[str, Image]()
        if entry is None:
            raise UsageError(format_unknown_name("image", image, self.images))
        return {
            name: Result(self._stored, image, name, entry, opened_images) for name in self.methods
        }

    def result(self, image: str, method: str) -> Result:
        """Open one result.

        Args:
            image: The image's name in `images`.
            method: One of `methods`.

        Returns:
            The result.
        """
        if method not in self.methods:
            raise UsageError(format_unknown_name("method", method, self.methods))
        return self.results(image)[method]

    def _read_table(self, name: str) -> pd.DataFrame:
        if name in self._tables:
            return self._tables[name]
        if stage := self._stored.metadata.last_stage:
            raise UsageError(f"The last run ended at {stage}, before {name}.csv. Finish it first.")
        # A table without rows is not published, but the `tables` job's directory has its header.
        job_directory = self.output / Path(self._stored.metadata.manifest_path).with_suffix("")
        for path in self.output / f"{name}.csv", job_directory / f"{name}.csv":
            if is_file(path):
                return read_table(path, self._stored.metadata.metadata_columns)
        if name in REQUIRED_TABLES:
            raise UsageError(f"{self.output} has no {name}.csv. Run it again to make one.")
        return pd.DataFrame()
