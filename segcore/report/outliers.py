"""Detect outlier images, and name the features that make them so.

Each feature gets a modified z-score (Iglewicz and Hoaglin, 1993): the distance from the median,
in robust standard deviations.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from segcore.report.formatting import (
    UNIT_SYMBOLS,
    format_count,
    format_fixed,
    format_percent,
    format_significant,
)
from segcore.report.method_results import MethodResults, get_class_sizes

Z_SCORE_THRESHOLD = 3.5
MIN_GROUP_SIZE = 5  # the images that a run or directory needs for a meaningful median
MAX_CLASS_FEATURES = 12
MAD_TO_STD = 1.4826


@dataclass(frozen=True)
class Feature:
    """A per-image statistic."""

    values: pd.Series  # by image index
    description: str  # its first "{}" is replaced by the formatted value
    format_value: Callable[[float], str]
    min_std: float  # after `transform`; keeps tiny deviations in a uniform dataset from counting
    transform: Callable[[pd.Series], pd.Series] = pd.Series.copy


class Outliers:
    """Compares each image with its own subdirectory, since directories often differ by design.

    Args:
        method: The results to score.

    Attributes:
        has_enough_images: Whether z-scores are computed. If not, only empty images are flagged.
        scores: By image index, the largest z-score, plus the threshold for an empty image.
        order: All image indices, by descending score.
        flagged: The leading part of `order` whose scores reach `Z_SCORE_THRESHOLD`.
    """

    def __init__(self, method: MethodResults) -> None:
        self._method, self._features = method, list(_iter_features(method))
        directories = method.rows["directory"]
        self.has_enough_images = len(directories) >= MIN_GROUP_SIZE
        self._medians = [
            _compute_group_medians(feature.values, directories) for feature in self._features
        ]
        self._z_scores = pd.concat(map(_compute_z_scores, self._features, self._medians), axis=1)
        if not self.has_enough_images:
            self._z_scores[:] = 0.0
        self.scores = self._z_scores.max(axis=1).fillna(0)
        self.scores[method.rows["regions"] == 0] += Z_SCORE_THRESHOLD
        sorted_scores = self.scores.sort_values(ascending=False, kind="stable")
        self.order = sorted_scores.index
        self.flagged = sorted_scores.index[sorted_scores >= Z_SCORE_THRESHOLD]

    def list_reasons(self, image_index: int) -> list[str]:
        """Describe up to two features that reach the threshold, by descending z-score.

        Args:
            image_index: The image's index in the method's rows.
        """
        if not self._method.rows.at[image_index, "regions"]:
            return [f"no {self._method.noun}s"]
        z_scores = np.nan_to_num(self._z_scores.loc[image_index].to_numpy())
        return [
            self._describe_feature(feature_index, image_index)
            for feature_index in np.argsort(-z_scores)[:2]
            if z_scores[feature_index] >= Z_SCORE_THRESHOLD
        ]

    def _describe_feature(self, feature_index: int, image_index: int) -> str:
        feature = self._features[feature_index]
        value = feature.format_value(feature.values[image_index])
        median = feature.format_value(self._medians[feature_index][image_index])
        # Not `str.format`, since a class name may contain braces.
        return f"{feature.description.replace('{}', value, 1)} (typically {median})"


def _iter_features(method: MethodResults) -> Iterator[Feature]:
    counts = method.rows["regions"]
    relative_poisson_std = 1 / np.sqrt(counts.median() + 1)
    yield Feature(
        counts,
        "{}",
        lambda count: format_count(round(count), method.noun),
        min_std=max(0.15, relative_poisson_std),
        transform=np.log1p,
    )
    yield Feature(
        method.get_column(f"median_diameter_{method.unit}"),
        "median diameter {}",
        lambda diameter: f"{format_significant(diameter)} {UNIT_SYMBOLS[method.unit]}",
        min_std=0.1,
        transform=np.log,
    )
    area_fractions = method.get_column("area_share")
    yield Feature(area_fractions, "area fraction {}", format_percent, min_std=0.03)
    solidities = method.get_column("median_solidity")
    yield Feature(solidities, "solidity {}", partial(format_fixed, decimals=2), min_std=0.025)
    intensities = method.get_column("mean_intensity")
    min_intensity_std = 0.1 * intensities.abs().median() or 1
    yield Feature(intensities, "mean intensity {}", format_significant, min_intensity_std)
    if method.legend:
        class_rows = method.class_rows
        sizes = class_rows.assign(size=get_class_sizes(class_rows, "px"))
        areas = sizes.groupby([class_rows.index, "class"])["size"].sum().unstack()
        fractions = areas.div(areas.sum(axis=1), axis=0)
        for class_id in fractions.mean().nlargest(MAX_CLASS_FEATURES).index:
            description = "{} " + method.legend[class_id].name
            yield Feature(fractions[class_id], description, format_percent, min_std=0.04)


def _compute_group_medians(values: pd.Series, directories: pd.Series) -> pd.Series:
    """Return for each image the median of its directory or, if that is too small, of the run."""
    groups = values.groupby(directories, observed=True)
    is_large_group = groups.transform("count") >= MIN_GROUP_SIZE
    run_median = values.median() if values.count() else np.nan
    return groups.transform("median").where(is_large_group, run_median)


def _compute_z_scores(feature: Feature, medians: pd.Series) -> pd.Series:
    deviations = (feature.transform(feature.values) - feature.transform(medians)).abs().dropna()
    return deviations / max(feature.min_std, MAD_TO_STD * deviations.median())
