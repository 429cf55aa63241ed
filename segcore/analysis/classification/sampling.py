"""Weighted sampling of regions from any number of images, independent of their order."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from segcore.analysis.classification.features import RegionFeatures
from segcore.core.errors import DataError
from segcore.core.metadata import match_bands, match_pixel_sizes

SAMPLE_SIZE = 10_000  # regions
_PIXEL_SIZE_BIN_RATIO = 1.02  # bounds the number of samples when every pixel size differs


class WeightedReservoir:
    """A weighted reservoir sample (Efraimidis and Spirakis, 2006) of at most `size` rows.

    Each row draws an exponential priority divided by its weight, and the lowest are kept.
    """

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.seed = size, seed
        self.priorities, self.weights, self.annotation_ids = (
            np.empty(0),
            np.empty(0),
            np.empty(0, int),
        )
        self.table = np.empty((0, 0), np.float32)

    def add(
        self,
        digest: str,
        table: np.ndarray,
        weights: np.ndarray,
        annotation_ids: np.ndarray | int = 0,
    ) -> None:
        """Offer the rows of one image.

        Only the columns common to all tables are kept, since some may lack the trailing
        embedding.

        Args:
            digest: The image's SHA-256, which seeds its priorities.
            table: (rows, columns) features.
            weights: (rows,) sampling weights.
            annotation_ids: (rows,) annotation of each row, if any.
        """
        rng = np.random.default_rng([self.seed, int(digest[:16], 16)])
        priorities = rng.exponential(size=len(weights)) / np.maximum(weights, 1e-9)
        self._insert_rows(priorities, table, weights, annotation_ids)

    def merge(self, other: Self) -> None:
        """Add another sample's rows, as if its images had been added to this one.

        Args:
            other: A non-empty sample with the same size and seed.
        """
        self._insert_rows(other.priorities, other.table, other.weights, other.annotation_ids)

    def _insert_rows(
        self,
        priorities: np.ndarray,
        table: np.ndarray,
        weights: np.ndarray,
        annotation_ids: np.ndarray | int,
    ) -> None:
        is_candidate = priorities < (
            self.priorities[-1] if len(self.priorities) == self.size else np.inf
        )
        kept = np.argsort(
            np.concatenate([self.priorities, priorities[is_candidate]]), kind="stable"
        )[: self.size]

        def merge_column(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            return np.concatenate([old, new[is_candidate]])[kept]

        previous_table = self.table[:, : table.shape[1]] if len(self.priorities) else table[:0]
        self.table = merge_column(previous_table, table[:, : previous_table.shape[1]])
        self.annotation_ids = merge_column(
            self.annotation_ids, np.broadcast_to(annotation_ids, len(table))
        )
        self.priorities, self.weights = (
            merge_column(self.priorities, priorities),
            merge_column(self.weights, weights),
        )


@dataclass
class _ImageGroup:
    """Images of one image type and band selection, and of nearly the same pixel size."""

    features: RegionFeatures  # of one image, without an embedding unless all have the same network
    sample: WeightedReservoir
    image_count: int = 0


def sample_regions(
    images: Iterable[tuple[str, RegionFeatures]], seed: int, annotated: RegionFeatures | None = None
) -> RegionFeatures:
    """Draw regions by weight from the largest set of mutually comparable images.

    Args:
        images: Each image's SHA-256 and features.
        seed: The random seed.
        annotated: The annotated regions, if any. Only images comparable with these are sampled.

    Returns:
        At most `SAMPLE_SIZE` regions, or `annotated` if no image is comparable with it. The
        metadata is that of `annotated`, completed by the most frequent among the images. There is
        an embedding only if the same network computed it for every image and for `annotated`.
    """
    groups = _group_images(images, seed)
    if annotated:
        groups = [group for group in groups if _is_comparable(group.features, annotated)]
        if not groups:
            return annotated
    if not groups:
        raise DataError("the images have no regions to classify")
    reference = _choose_reference(groups, annotated)
    sample = WeightedReservoir(SAMPLE_SIZE, seed)
    for group in groups:
        if _is_comparable(group.features, reference):
            sample.merge(group.sample)
            reference = reference.keep_common_features(group.features)
    table = sample.table[:, : reference.table.shape[1]]
    return replace(reference, table=table, weights=sample.weights, counts=[len(table)])


def _group_images(images: Iterable[tuple[str, RegionFeatures]], seed: int) -> list[_ImageGroup]:
    """Sample each group of images. The result does not depend on the order of `images`."""
    groups: dict[tuple, _ImageGroup] = {}
    for digest, features in images:
        if not len(features.table):
            continue
        bins = tuple(round(math.log(size, _PIXEL_SIZE_BIN_RATIO)) for size in features.pixel_sizes)
        key = features.image_type, features.get_band_key(), bins
        group = groups.setdefault(key, _ImageGroup(features, WeightedReservoir(SAMPLE_SIZE, seed)))
        group.sample.add(digest, features.table, features.weights)
        group.image_count += 1
        pixel_sizes = min(group.features.pixel_sizes, features.pixel_sizes)
        group.features = replace(
            group.features.keep_common_features(features), pixel_sizes=pixel_sizes
        )
    return [groups[key] for key in sorted(groups)]


def _choose_reference(
    groups: list[_ImageGroup], annotated: RegionFeatures | None
) -> RegionFeatures:
    """Choose the most frequent image type, bands and pixel size, unless `annotated` has them."""

    def select_most_frequent(
        candidates: list[_ImageGroup], match: Callable[[RegionFeatures, RegionFeatures], bool]
    ) -> RegionFeatures:
        counts = [
            sum(other.image_count for other in candidates if match(group.features, other.features))
            for group in candidates
        ]
        return max(zip(counts, candidates, strict=True), key=_rank_candidate)[1].features

    reference = annotated or select_most_frequent(
        groups, lambda one, other: one.image_type == other.image_type
    )
    groups = [group for group in groups if group.features.image_type == reference.image_type]
    # An unknown value matches every other, so known values take precedence as the reference.
    named = [group for group in groups if group.features.band_names]
    if not annotated:
        reference = select_most_frequent(named or groups, match_bands)
    elif named and not annotated.band_names:
        reference = replace(
            annotated, band_names=select_most_frequent(named, match_bands).band_names
        )
    calibrated = [
        group
        for group in groups
        if group.features.pixel_sizes and match_bands(group.features, reference)
    ]
    if not calibrated or (annotated and annotated.pixel_sizes):
        return reference
    most_frequent = select_most_frequent(calibrated, _match_scale)
    return replace(reference, pixel_sizes=most_frequent.pixel_sizes)


def _rank_candidate(candidate: tuple[int, _ImageGroup]) -> tuple[int, int]:
    matching_image_count, group = candidate
    return matching_image_count, group.image_count


def _match_scale(features: RegionFeatures, reference: RegionFeatures) -> bool:
    return match_pixel_sizes(features.pixel_sizes, reference.pixel_sizes)


def _is_comparable(features: RegionFeatures, reference: RegionFeatures) -> bool:
    return (
        features.image_type == reference.image_type
        and match_bands(features, reference)
        and _match_scale(features, reference)
    )
