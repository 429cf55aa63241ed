"""Per-region features for classification, comparable across images.

Features come in named groups. The names are stored in classifier files: "colour" is the band
means, "spread" their standard deviation, "texture" the wavelet energies, "relief" the polarity
against the surroundings, "grain" the anisotropy and "shape" the size, elongation and
compactness. The suffixes "alike", "near" and "around" denote averages over neighbouring regions,
and "apart" the difference from one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from segcore.analysis.classification.embedding import Embedding
from segcore.analysis.classification.region_means import RegionMeans, compute_region_means
from segcore.analysis.classification.texture import compute_pattern_features, divide_safely
from segcore.core.bands import Band, resolve_bands
from segcore.core.image import Image
from segcore.core.labels import LabelFrame, LabelLayer, compute_frame_adjacency
from segcore.core.metadata import ImageMetadata, read_metadata
from segcore.regions.diffusion import build_transition_matrix, diffuse_values

EMBEDDING = "embedding"  # the name of its group, which comes last

type FeatureGroups = dict[str, np.ndarray]


@dataclass(frozen=True)
class RegionFeatures(ImageMetadata):
    """A feature table with one row per region, frame after frame."""

    table: np.ndarray  # float32
    groups: dict[str, int]  # the number of columns in each group, in the table's order
    image_type: str  # comparable features have the same image type and matching metadata
    weights: np.ndarray  # each region's sampling weight: its area, or 1 for an object
    counts: list[int]  # of regions, in each frame
    network: str  # identifies the network that computed the `EMBEDDING`; empty without one
    region_size: float  # the setting, if it determines the size of the regions; else 0

    def split_groups(self, table: np.ndarray) -> FeatureGroups:
        """Split a table into its feature groups.

        Args:
            table: (rows, columns) values, with the same columns as `self.table`.

        Returns:
            The columns of each group, by name.
        """
        ends = np.cumsum(list(self.groups.values()))
        return dict(zip(self.groups, np.split(table, ends[:-1], axis=1), strict=True))

    def select_groups(self, groups: Iterable[str]) -> np.ndarray:
        """Select feature groups from the table.

        Args:
            groups: The group names, in output order.

        Returns:
            (regions, columns of those groups) values.
        """
        group_tables = self.split_groups(self.table)
        return np.hstack([group_tables[name] for name in groups])

    def drop_embedding(self) -> Self:
        """Return a copy without the embedding group."""
        groups = {name: size for name, size in self.groups.items() if name != EMBEDDING}
        return replace(self, table=self.select_groups(groups), groups=groups, network="")

    def keep_common_features(self, other: RegionFeatures) -> Self:
        """Drop the embedding unless `other` has one from the same network.

        Args:
            other: The features to be combined with these.

        Returns:
            These features, or a copy without the embedding.
        """
        return self if self.network in ("", other.network) else self.drop_embedding()


def compute_region_features(
    segmentation: LabelLayer,
    bands: Sequence[Band] | None = None,
    embedding: Embedding | None = None,
    region_size: float = 0,
) -> RegionFeatures:
    """Compute the features of every region.

    Args:
        segmentation: The labels, with their image.
        bands: Band numbers from 1 or names, or None for all bands.
        embedding: A network's embedding of each region, appended as the last group.
        region_size: The setting that determined the regions' size, in pixels; 0 if none did.

    Returns:
        A row for each region, with the image's metadata.
    """
    image = segmentation.image
    assert image, "the label layer has no image"
    band_indices = [number - 1 for number in resolve_bands(image, bands)]
    rgb = len(band_indices) == 1 or (image.rgb and band_indices == [0, 1, 2])
    tables, weights = [], []
    for frame in segmentation.iter_frames():
        means = compute_region_means(frame, band_indices, rgb)
        groups = _compute_local_features(means)
        if not segmentation.has_background:
            groups = _add_context_features(groups, means, frame)
        tables.append(np.hstack(list(groups.values()), dtype=np.float32))
        weights.append(np.ones_like(means.areas) if segmentation.has_background else means.areas)
    features = RegionFeatures(
        table=np.concatenate(tables),
        groups={name: values.shape[1] for name, values in groups.items()},
        image_type=_format_image_type(image, len(band_indices), rgb, segmentation.has_background),
        weights=np.concatenate(weights).astype(np.float32),
        counts=list(map(len, tables)),
        network="",
        region_size=region_size,
        **read_metadata(image, bands).get_metadata_fields(),
    )
    return _append_embedding(features, embedding) if embedding and len(features.table) else features


def _append_embedding(features: RegionFeatures, embedding: Embedding) -> RegionFeatures:
    """Append the embedding. Regions in skipped tiles take that of the smoothest other region."""
    skipped = np.isnan(embedding.table[:, :1])
    smoothest = np.where(skipped, np.inf, features.select_groups(["spread"])).argmin()
    values = np.where(skipped, np.nan_to_num(embedding.table[smoothest]), embedding.table)
    return replace(
        features,
        table=np.hstack([features.table, values], dtype=np.float32),
        groups=features.groups | {EMBEDDING: values.shape[1]},
        network=embedding.network,
    )


def _format_image_type(image: Image, bands: int, rgb: bool, objects: bool) -> str:
    """Describe the properties that comparable images share. Classifier files store this text."""
    depth = "8-bit" if image.dtype.itemsize == 1 and not image.scales else "over 8 bits"
    band_description = "grey or RGB" if rgb else f"{bands} bands"
    return f"{'objects' if objects else 'regions'} of an image that is {band_description}, {depth}"


def _compute_local_features(means: RegionMeans) -> FeatureGroups:
    """Compute features from each region's own pixels.

    Square roots separate dark or smooth regions, whose values would otherwise be close.
    """
    colour = np.sign(means.bands) * np.sqrt(np.abs(means.bands))
    polarity, anisotropy = compute_pattern_features(means.patterns)
    log_minor_axis, log_major_axis = np.log(np.linalg.eigvalsh(means.covariances).clip(1e-3)).T / 2
    log_area = np.log(np.maximum(means.areas, 1))
    return {
        # grey counts as RGB
        "colour": colour.repeat(3, axis=1) if colour.shape[1] == 1 else colour,
        "spread": np.sqrt(means.deviations.mean(axis=1, keepdims=True)),
        "texture": np.sqrt(means.energies),
        "relief": polarity,
        "grain": anisotropy,
        "shape": np.column_stack(
            [log_area, log_major_axis - log_minor_axis, log_area - log_major_axis - log_minor_axis]
        ),
    }


def _add_context_features(
    local: FeatureGroups, means: RegionMeans, frame: LabelFrame
) -> FeatureGroups:
    """Add averages over random walks on the region graph: short, long and edge-aware."""
    edges, lengths = compute_frame_adjacency(frame)
    is_foreground = edges[:, 0] > 0
    edges, lengths = edges[is_foreground] - 1, lengths[is_foreground]
    uniform_walk = build_transition_matrix(
        edges, lengths, 1, len(means.areas), self_loop_weight=0.25
    )
    conductance = np.exp(-2 * _compute_border_contrast(means, edges))
    edge_aware_walk = build_transition_matrix(
        edges, lengths, conductance, len(means.areas), self_loop_weight=0.03
    )
    colour_around = diffuse_values(local["colour"], uniform_walk, 12)
    return local | {
        "colour alike": diffuse_values(local["colour"], edge_aware_walk, 4),
        "colour around": colour_around,
        "colour apart": local["colour"] - colour_around,
        "texture": diffuse_values(local["texture"], edge_aware_walk, 4),
        "texture near": diffuse_values(local["texture"], uniform_walk, 2),
        "texture around": diffuse_values(local["texture"], uniform_walk, 12),
        "grain": diffuse_values(local["grain"], uniform_walk, 2),
    }


def _compute_border_contrast(means: RegionMeans, edges: np.ndarray) -> np.ndarray:
    """Return the difference of means across each edge, relative to the regions' deviations."""
    squared_sum = np.zeros(len(edges))
    for band, deviation in zip(means.bands.T, means.deviations.T, strict=True):
        difference = np.abs(np.subtract(*band[edges].T))
        squared_sum += np.square(
            divide_safely(difference, np.hypot(*deviation[edges].T) + difference / 100)
        )
    return np.sqrt(squared_sum / means.bands.shape[1])
