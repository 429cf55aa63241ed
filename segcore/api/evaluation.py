"""Scoring labels against ground truth in memory."""

from collections.abc import Sequence
from os import PathLike

import numpy as np

from segcore.api.arguments import PathOrArray, convert_labels_argument
from segcore.core.errors import DataError
from segcore.metrics.image import score_files


def evaluate(
    labels: PathOrArray,
    truths: PathOrArray | Sequence[PathOrArray],
    *,
    void: int | None = None,
    classes: bool = False,
    level: float | None = None,
    boundaries: bool = True,
    axes: str | None = None,
) -> dict[str, float]:
    """Score a segmentation against one or more ground truths, as `segcore evaluate` does.

    Args:
        labels: A label map or a stack of them, or a file that holds either. 0 is background.
            Nodata, which is left out, is what the file declares or the mask of a masked array.
        truths: The ground truth: label maps of the same shape, or files. 0 is background.
        void: A ground truth label whose pixels are not scored.
        classes: Whether each connected component of a ground truth label is a separate region.
        level: Chooses among the candidates of a `.mat` file.
        boundaries: Whether to score boundaries too, which takes most of the time.
        axes: The axes of a stack, such as "ZYX" or "TZYX". By default they are a file's own, and
            an array's planes are scored separately. Z is scored in 3D if both `labels` and
            `truths` keep an object's label from plane to plane.

    Returns:
        "pri", "vi" (in bits) and "covering"; the texture scores "cs", "ca" and "co" (in percent);
        the object scores "f1", "precision", "recall" and "count_error"; and "boundary_precision",
        "boundary_recall" and "boundary_f".

    Examples:
        >>> halves = np.array([[1, 1, 2, 2]] * 4)
        >>> segcore.evaluate(halves, [halves])["pri"]
        1.0
    """
    axis_count = getattr(labels, "ndim", 2)  # an array with one more axis holds several truths
    if isinstance(truths, str | PathLike) or (
        isinstance(truths, np.ndarray) and truths.ndim <= axis_count
    ):
        truths = [truths]
    if not (sources := [convert_labels_argument(truth) for truth in truths]):
        raise DataError("`truths` is empty. Pass at least one ground truth.")
    _, scores = score_files(
        convert_labels_argument(labels),
        *sources,
        level=level,
        void=void,
        classes=classes,
        boundaries="selected" if boundaries else "none",
        axes=axes,
    )
    return scores.to_row()
