"""The mean embedding of each region, from the network that segmented the image."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segcore.core.candidates import Selection
from segcore.core.labels import LabelLayer
from segcore.regions.overlaps import match_by_overlap
from segcore.tiling.fragments import RegionFragments
from segcore.tiling.grid import Tile, TileGrid
from segcore.tiling.region_hierarchy import RegionHierarchy


@dataclass(frozen=True)
class Embedding:
    """One row per region, plane after plane; NaN for regions in skipped tiles."""

    table: np.ndarray
    network: str  # identifies the network; embeddings are comparable only if it is equal


def compute_region_embedding(
    grid: TileGrid,
    tiles: Iterable[tuple[Tile, RegionFragments]],
    candidates: RegionHierarchy,
    selection: Selection,
    model_path: Path,
) -> Embedding | None:
    """Average the fragments' embeddings over each region, weighted by area.

    Args:
        grid: The image's tile grid.
        tiles: Each tile with its fragments.
        candidates: The hierarchy over the fragments of all tiles.
        selection: The cut that defines the regions.
        model_path: The model file, whose hash identifies the network.

    Returns:
        The embedding, or None if every tile was skipped as empty.
    """
    lookup = candidates.get_fragment_lookup(selection)
    areas, sums = np.zeros(lookup.max() + 1), None
    for start, (_, fragments) in zip(candidates.tile_offsets, tiles, strict=False):
        if fragments.embedding is None:
            continue
        if sums is None:
            sums = np.zeros((len(areas), fragments.embedding.shape[1]), np.float32)
        indices = slice(start + 1, start + len(fragments.embedding))
        np.add.at(areas, lookup[indices], candidates.areas[indices])
        np.add.at(sums, lookup[indices], candidates.areas[indices, None] * fragments.embedding[1:])
    if sums is None:
        return None
    model_hash = hashlib.sha256(model_path.read_bytes()).hexdigest()[:16]
    # This text is stored in classifier files.
    network = f"{model_hash} on {'things' if grid.is_object_mode else 'scenes'}"
    return Embedding((sums / np.where(areas > 0, areas, np.nan)[:, None])[1:], network)


def transfer_embedding(
    embedding: Embedding | None, source: LabelLayer, target: LabelLayer
) -> Embedding | None:
    """Give each edited or filtered region the embedding of the original that it overlaps most.

    Args:
        embedding: The result of `compute_region_embedding`.
        source: The method's own regions, which its rows describe.
        target: The regions to classify. One that overlaps no region of `source` gets NaN.
    """
    if embedding is None or target.label_maps is source.label_maps:
        return embedding
    rows, first_row = [], 0
    for original, frame in zip(source.iter_frames(), target.iter_frames(), strict=True):
        labels = match_by_overlap(frame, original)
        rows.append(np.where(labels > 0, first_row + labels - 1, -1))
        first_row += original.region_count
    padded = np.pad(embedding.table, ((0, 1), (0, 0)), constant_values=np.nan)  # for row -1
    return replace(embedding, table=padded[np.concatenate(rows)])
