"""The paths in an output directory."""

import zlib
from pathlib import Path

from segcore.store.export_formats import COMPARTMENTS, EXPORTS, ExportFormat
from segcore.store.files import is_file

STATE_DIRECTORY = ".segcore"
SET_ASIDE = "set-aside"
# `open_run` and regions.csv need these exports even if the user requests none.
INTERNAL_EXPORTS = {"labels": "cache/labels", "measurements": "cache/measurements"}
# Earlier releases always wrote these. A file with a later table's name may be the user's own.
ORIGINAL_TABLES = (
    "per_image",
    "scores",
    "failures",
    "repeats",
    "levels",
    "delta_k",
    "classes",
    "class_accuracy",
)
TABLES = (*ORIGINAL_TABLES, "groups", "frames", "tracks")
REQUIRED_TABLES = ("per_image", "scores", "failures", "regions")  # published even without rows
SUMMARY_FILES = (*(f"{table}.csv" for table in TABLES), "regions.csv", "report.html")


def get_shard_index(image: str, shard_count: int) -> int:
    """Return the shard of the image name `image`, from 0 to `shard_count` - 1."""
    return zlib.crc32(image.encode(errors="surrogateescape")) % shard_count


def get_export_suffix(directory: str) -> str:
    """Return the file suffix in an export `directory`, such as "labels" or "cache/labels"."""
    return _get_export_format(directory).suffix


def get_other_label_directory(directory: str) -> str:
    """Return "cache/labels" for the `directory` "labels", and the reverse."""
    return INTERNAL_EXPORTS["labels"] if directory == "labels" else "labels"


def is_directory_export(directory: str) -> bool:
    """Return whether the exports in `directory`, such as "ctc", are directories themselves."""
    return _get_export_format(directory).is_directory


def _get_export_format(directory: str) -> ExportFormat:
    parent, _, name = directory.rpartition("/")
    return EXPORTS["labels" if parent.endswith(COMPARTMENTS) else name]


class OutputLayout:
    """The paths in one output directory.

    Args:
        root: The output directory.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.cache = root / "cache"
        self.demo = root / "demo"
        self.logs = root / "logs"
        self.models = root / "models"
        self.state = root / STATE_DIRECTORY
        self.owner = self.state / "owner"  # names the images directory that the results belong to
        self.methods = self.state / "methods.json"  # every method that was ever run here
        self.protected = self.state / "protected.json"  # directories here that contain inputs
        self.run = self.state / "run.json"  # the last finished run
        self.partial_run = self.state / "partial-run.json"  # a later run that ended at a stage
        self.indexes = self.state / "index"  # that run's index, in one file for each shard
        self.journals = self.state / "ledgers"
        self.export_settings = self.state / "settings"
        self.checksum_records = self.state / "receipts"  # named by SHA-256 of tables and models
        self.published_tables = self.state / "tables"  # a marker for each of the last run's
        self.plan = self.state / "plan.pickle"  # private to the invocation that wrote it
        self.jobs = self.state / "jobs"
        self.scans = self.state / "scans"  # the outputs of the Snakemake checkpoint `scan`
        self.checkpoints = self.state / "checkpoints"  # of interrupted fits

    def get_model_path(self, method: str) -> Path:
        """Return the path of the model that `fit` writes for `method`."""
        return self.models / f"{method}.npz"

    def get_artifact_path(self, stage: str, key: str, tile: int | None = None) -> Path:
        """Locate an artifact.

        Args:
            stage: The stage name.
            key: The cache key.
            tile: The tile index, for a step that runs on each tile.

        Returns:
            The HDF5 file.
        """
        name = key if tile is None else f"{key}.{tile}"
        return self.root / f"cache/{stage}/{key[:2]}/{name}.h5"

    def get_export_path(self, directory: str, method: str, image: str) -> Path:
        """Locate an export.

        Args:
            directory: An export format, or a relative path that ends in one.
            method: The method name.
            image: The image name.

        Returns:
            The exported file.
        """
        return self.root / f"{directory}/{method}/{image}{get_export_suffix(directory)}"

    def has_export(self, directory: str, method: str, image: str) -> bool:
        """Return whether an export exists, as a file or a directory according to its format.

        Args:
            directory: The export directory, such as "labels".
            method: The name of the method or variant.
            image: The image name.
        """
        path = self.get_export_path(directory, method, image)
        return path.is_dir() if is_directory_export(directory) else is_file(path)

    def get_journal_path(self, shard_index: int, shard_count: int) -> Path:
        """Return the journal of shard `shard_index` out of `shard_count`."""
        return self.journals / str(shard_count) / f"{shard_index}.jsonl"

    def list_journals(self) -> list[Path]:
        """Return the journals that exist, for any shard count."""
        return list(self.journals.glob("*/*.jsonl"))
