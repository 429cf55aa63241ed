"""Classes that users define by conditions on the region table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segcore.analysis.expression_columns import evaluate_condition
from segcore.core.labels import LabelLayer

UNCLASSIFIED = "unclassified"  # the class of the regions that meet no rule


@dataclass(frozen=True)
class RuleClassification:
    """The classes of one image's regions.

    Attributes:
        names: The rules' names, followed by `UNCLASSIFIED` if any region meets none.
        indices: For each frame, the (regions,) index of each region's class in `names`.
    """

    names: list[str]
    indices: list[np.ndarray]

    @property
    def numbers(self) -> np.ndarray:
        """The class numbers, from 1 in the order of `names`."""
        return np.arange(1, len(self.names) + 1)

    @property
    def lookups(self) -> list[np.ndarray]:
        """For each frame, the class number of each label, with 0 for label 0."""
        return [np.append(0, each + 1) for each in self.indices]


def apply_rules(layer: LabelLayer, rules: Sequence[Sequence[str]]) -> RuleClassification:
    """Give each region the class of the first rule that it meets.

    Args:
        layer: A measured layer.
        rules: Pairs of a class name and a condition on the columns.
    """
    indices = []
    for frame in layer.iter_frames():
        conditions = [
            evaluate_condition(text, frame.regions, f"classes.rules.{name}") for name, text in rules
        ]
        indices.append(np.select(conditions, range(len(rules)), len(rules)))
    has_unclassified = any(len(rules) in each for each in indices)
    return RuleClassification(
        [name for name, _ in rules] + [UNCLASSIFIED] * has_unclassified, indices
    )


def add_rule_columns(layer: LabelLayer, classified: RuleClassification) -> LabelLayer:
    """Add the columns `class` and `class_name`.

    Args:
        layer: A measured layer.
        classified: The classes of its regions.
    """
    numbers, names = classified.numbers, np.array(classified.names, object)
    return layer.with_columns(
        *({"class": numbers[each], "class_name": names[each]} for each in classified.indices)
    )
