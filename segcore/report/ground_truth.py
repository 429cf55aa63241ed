"""An image's ground truth as displayed: objects, regions or classes, by the ranking score."""

from dataclasses import dataclass

from segcore.core.label_maps import LabelMap
from segcore.image_result import Result
from segcore.report.formatting import format_count
from segcore.report.method_results import MethodResults

MAX_GROUND_TRUTHS = 8


@dataclass(frozen=True)
class GroundTruthLegend:
    """The caption and class colours of one ground truth."""

    caption: str
    class_ids: list[int | None] | None = None  # the run's class of each label from 1, if any


def load_ground_truths(
    result: Result, method: MethodResults, score_name: str
) -> list[tuple[LabelMap, GroundTruthLegend]]:
    """Load the label maps that the ranking score was computed against.

    Args:
        result: One method's result for the image.
        method: That method's results on all images.
        score_name: The ranking score.

    Returns:
        Up to `MAX_GROUND_TRUTHS` maps of shape (height, width), each with its legend. For a stack
        they are those of plane 0.
    """
    if score_name == "mean_iou":
        return [_load_class_map(result, method)]
    ground_truth = result.ground_truth
    if not ground_truth:
        return []
    indices = range(min(len(ground_truth.regions), MAX_GROUND_TRUTHS))
    if score_name == "f1":
        noun, maps = "object", [ground_truth.extract_objects(index).labels for index in indices]
    else:
        noun, maps = "region", [ground_truth.regions[index] for index in indices]
    return [(labels, GroundTruthLegend(format_count(labels.max(), noun))) for labels in maps]


def _load_class_map(result: Result, method: MethodResults) -> tuple[LabelMap, GroundTruthLegend]:
    """Only classes trained on annotations can be matched to the ground truth, by ID or name."""
    # Imported here because it loads Numba.
    from segcore.analysis.classification.class_maps import UNLABELLED, normalise_class_name

    class_map = result.true_classes
    ids_by_name: dict[str, int] = {}
    for class_id in method.class_accuracy:
        ids_by_name[str(class_id)] = class_id
        ids_by_name[normalise_class_name(method.legend[class_id].name)] = class_id
    class_ids = [ids_by_name.get(normalise_class_name(name)) for name in class_map.names]
    caption = format_count(len(set(class_map.names) - {UNLABELLED}), "class")
    return class_map.labels, GroundTruthLegend(caption, class_ids if any(class_ids) else None)
