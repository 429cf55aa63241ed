"""The failures of a run with their remedies, and the images that were downsampled."""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from segcore.report.method_results import MethodResults

MAX_LISTED_ROWS = 100

# Most error messages end in a remedy: a clause that starts with one of these imperatives.
_REMEDY_SEPARATOR = re.compile(
    r"[;:,] (?=(?:check|choose|convert|decrease|export|fix|increase|keep|lower|move|name|paint"
    r"|raise|reduce|remove|rename|repair|replace|reproject|rerun|run|save|set|shorten|split|use)\b)"
)
# For other messages, the first pattern that matches "stage: reason" gives the remedy.
_DEFAULT_REMEDIES = {
    r"unexpected \w+:": "Rerun. If it recurs, report it with the image and the stage's log.",
    r"^\w+: (its )?(ground )?truth\b": (
        "Fix or replace the ground truth, or remove it to leave the image unscored."
    ),
    r"^\w+: (its marks|(its )?annotations?|examples)\b": "Fix or remove that annotation file.",
    r"^imported|^\w+: from |its result": (
        "Put a label image of the same size in the `from` directory."
    ),
    r"`band\w*`": "Change that setting, or process this image in a separate run.",
    r"mask": "Fix or replace the mask.",
    r"^(index|read)": (
        "Replace the file with a complete, readable copy, or move it out of the directory."
    ),
    r"^export": (
        "Check the free space and permissions of the output directory, or disable that export."
    ),
    r"": "Run this image alone, with other settings or another method.",
}


@dataclass(frozen=True)
class Failure:
    """A row of failures.csv, with its reason split into cause and remedy."""

    image: str
    stage: str
    cause: str
    remedy: str


@dataclass(frozen=True)
class DownsampledImages:
    """The images that a method segmented below full resolution."""

    count: int
    rows: list[dict[str, Any]]  # `image`, `method` and `working_scale` of the lowest scales


def list_failures(table: pd.DataFrame) -> list[Failure]:
    """Describe the first `MAX_LISTED_ROWS` failures.

    Args:
        table: The content of failures.csv.
    """
    return [
        Failure(row.image, row.stage, *split_reason(row.stage, row.reason))
        for row in table.head(MAX_LISTED_ROWS).itertuples()
    ]


def split_reason(stage: str, reason: str) -> tuple[str, str]:
    """Split an error message into cause and remedy, with a default remedy if it has none.

    Args:
        stage: The stage that failed.
        reason: The error message.

    Returns:
        The cause, and the remedy as a sentence.
    """
    clauses = _REMEDY_SEPARATOR.split(reason, maxsplit=1)
    if len(clauses) == 2:
        cause, remedy = clauses
        return cause, f"{remedy[0].upper()}{remedy[1:].rstrip('.')}."
    message = f"{stage}: {reason}"
    return reason, next(
        remedy for pattern, remedy in _DEFAULT_REMEDIES.items() if re.search(pattern, message)
    )


def find_downsampled_images(methods: list[MethodResults]) -> DownsampledImages:
    """Find each image's lowest working scale, where it is below 1.

    Args:
        methods: The results of all methods.
    """
    if not methods:
        return DownsampledImages(0, [])
    columns = ["image", "method", "working_scale"]
    tables = [method.rows.loc[method.rows["working_scale"] < 1, columns] for method in methods]
    table = pd.concat(tables).sort_values("working_scale", kind="stable")
    table = table[~table.index.duplicated()]
    return DownsampledImages(len(table), table.head(MAX_LISTED_ROWS).to_dict("records"))
