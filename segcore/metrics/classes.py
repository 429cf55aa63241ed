"""Mean intersection over union (IoU) of classes, pooled over a dataset's pixels."""

import numpy as np
import pandas as pd

UNLABELLED = "0"  # unlabelled in the ground truth; the background between objects in a result


def compute_mean_iou(confusion: pd.DataFrame) -> tuple[float, pd.Series]:
    """Compute one method's IoU, averaged over the true classes.

    Predicted classes that do not have the ground truth's names are first matched to its classes,
    once for the whole dataset.

    Args:
        confusion: Confusion matrix entries: the `pixels` that a predicted `class` shares with a
            `truth` class in an `image`. The column `marked` says whether the classifier was
            supervised, and `objects` whether the regions are objects on a background.

    Returns:
        The dataset's score, and each image's score by name.
    """
    is_supervised, has_background = confusion["marked"].any(), confusion["objects"].any()
    true_classes = {*confusion["truth"]} - {UNLABELLED}
    # A true 0 is a class only if clustering found more classes than the ground truth has.
    is_zero_a_class = (
        not (is_supervised or has_background) and len(true_classes) < confusion["class"].nunique()
    )
    if not (has_background or is_zero_a_class):
        confusion = confusion[confusion["truth"] != UNLABELLED]
    if not len(confusion):
        return np.nan, pd.Series(dtype=float)
    if not (is_supervised and true_classes & {*confusion["class"]}):
        confusion = confusion.assign(
            **{
                "class": confusion["class"]
                .map(_match_classes(confusion, has_background))
                .fillna("")
            }
        )

    def average_iou(group: pd.Series) -> pd.Series:
        pixels, correct_pixels = (
            confusion["pixels"],
            confusion["pixels"] * (confusion["class"] == confusion["truth"]),
        )
        intersection, true_area = (
            values.groupby([group, confusion["truth"]]).sum() for values in (correct_pixels, pixels)
        )
        predicted_area = (
            pixels.groupby([group, confusion["class"]]).sum().reindex(true_area.index, fill_value=0)
        )
        is_scored = (true_area.index.get_level_values(1) != UNLABELLED) | is_zero_a_class
        return (
            (intersection / (true_area + predicted_area - intersection))[is_scored]
            .groupby(level=0)
            .mean()
        )

    return float(average_iou(pd.Series("all", confusion.index)).mean()), average_iou(
        confusion["image"]
    )


def _match_classes(confusion: pd.DataFrame, has_background: bool) -> dict[str, str]:
    """Map predicted to true classes one to one, maximising the total IoU."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    table = confusion.pivot_table("pixels", "class", "truth", "sum", fill_value=0)
    iou = table / (np.add.outer(table.sum(axis=1).to_numpy(), table.sum().to_numpy()) - table)
    if has_background:
        iou = iou.drop(index=UNLABELLED, columns=UNLABELLED, errors="ignore")
    rows, columns = linear_sum_assignment(iou, maximize=True)
    return dict(zip(iou.index[rows], iou.columns[columns], strict=True))
