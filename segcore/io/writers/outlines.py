"""Polygon tracing along pixel edges, window by window.

Each window yields chains of edges, and each chain names the edge that follows it. Chains are linked
into rings, so a region that spans windows needs no special case. An edge's ID is four times its
pixel's flat index, plus its side: 0 top, 1 right, 2 bottom or 3 left.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import shapely
from numba import njit

from segcore.core import label_maps
from segcore.core.georeferencing import transform_to_crs
from segcore.core.labels import LabelPlane
from segcore.core.parallel import parallel_map
from segcore.core.raster import Georeference, Window

# The columns of the chain table. DIAGONAL_EDGE is the edge of a pixel with the same label that the
# chain's end touches only at a corner, or -1.
LABEL, FIRST_EDGE, NEXT_EDGE, DIAGONAL_EDGE, POINT_COUNT = range(5)
# For each side of a pixel: the direction of its edge, with the pixel on the right, and its start.
STEP_Y, STEP_X = (0, 1, 0, -1), (1, 0, -1, 0)
CORNER_Y, CORNER_X = (0, 0, 1, 1), (0, 1, 1, 0)

type Chains = tuple[np.ndarray, np.ndarray]  # the (chains, 5) table and its (points, 2) vertices


@dataclass(frozen=True)
class Outlines:
    """Valid multipolygons as ragged arrays. A shell precedes its holes and has positive area."""

    labels: np.ndarray  # (regions,)
    points: np.ndarray  # (points, 2), as x and y; each ring repeats its first point
    rings: np.ndarray  # (rings + 1,) offsets into `points`
    polygons: np.ndarray  # (polygons + 1,) offsets into the rings
    regions: np.ndarray  # (regions + 1,) offsets into the polygons

    def to_geometries(self) -> np.ndarray:
        """Return a Shapely multipolygon for each region."""
        offsets = self.rings, self.polygons, self.regions
        return shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, self.points, offsets)

    def transform_to_map(self, georeference: Georeference | None) -> Self:
        """Transform pixel coordinates to the image's CRS.

        Args:
            georeference: The image's georeference. None keeps pixel coordinates.

        Returns:
            The outlines in map units.
        """
        return (
            self.with_points(np.column_stack(transform_to_crs(georeference, *self.points.T)))
            if georeference
            else self
        )

    def with_points(self, points: np.ndarray) -> Self:
        """Replace the coordinates, reversing the rings if the new ones are mirrored.

        Args:
            points: (points, 2) transformed vertices.

        Returns:
            Outlines with the same winding convention.
        """
        x, y = (points[: self.rings[1]] - points[0]).T
        if (x[:-1] * y[1:]).sum() < (x[1:] * y[:-1]).sum():
            ends = (self.rings[:-1] + self.rings[1:] - 1).repeat(np.diff(self.rings))
            points = points.take(ends - np.arange(len(points)), axis=0)
        return replace(self, points=points)


def trace_outlines[Encoded](
    plane: LabelPlane,
    encode: Callable[[Outlines], Encoded],
    *,
    spacing: int | None = None,
    simplify: float = 0,
) -> Iterator[Encoded]:
    """Trace the regions of a plane in batches. Adjacent regions share every vertex.

    Args:
        plane: A plane of a measured layer.
        encode: Converts a batch. It may be called from any thread.
        spacing: The maximum distance in pixels between vertices on a straight border, if any.
        simplify: The simplification tolerance in pixels; 0 keeps every corner.

    Yields:
        The encoded regions that lie inside each window and, after each row of windows, those that
            the row completes.
    """
    table = plane.regions

    def encode_complete_regions(
        chains: np.ndarray, points: np.ndarray, box: Window
    ) -> tuple[list[Encoded], Chains]:
        """Encode the regions that lie inside `box`, and return the chains of the others."""
        rows, is_complete = chains[:, LABEL] - 1, np.ones(len(chains), bool)
        for axis, span in zip(("row", "col"), box, strict=True):
            is_complete &= table[f"bbox_min_{axis}"][rows] >= span.start
            is_complete &= table[f"bbox_max_{axis}"][rows] <= span.stop
        is_complete_point = is_complete.repeat(chains[:, POINT_COUNT])
        open_chains = chains[~is_complete], points.compress(~is_complete_point, axis=0)
        if not is_complete.any():
            return [], open_chains
        return [
            encode(_link_chains(chains[is_complete], points.compress(is_complete_point, axis=0)))
        ], open_chains

    def trace_window(window: Window) -> tuple[list[Encoded], Chains]:
        padded = label_maps.read_with_halo(plane.labels, window, 1)
        top, left = window[0].start, window[1].start
        vertices = _find_vertices(padded, top, left, spacing)
        if simplify:
            _simplify_vertices(vertices, padded[1:-1, 1:-1], simplify)
        return encode_complete_regions(
            *_trace_chains(padded, vertices, top, left, plane.shape[1]), window
        )

    windows, pending = label_maps.list_occupied_windows(plane.labels), []
    bottoms = pairwise([*(rows.stop for rows, _ in windows), 0])
    for (bottom, next_bottom), (batches, open_chains) in zip(
        bottoms, parallel_map(trace_window, windows), strict=True
    ):
        yield from batches
        pending.append(open_chains)
        if bottom != next_bottom:
            chains, points = map(np.concatenate, zip(*pending, strict=True))
            batches, open_chains = encode_complete_regions(
                chains, points, np.s_[0:bottom, 0 : plane.shape[1]]
            )
            yield from batches
            pending = [open_chains]


def _find_vertices(padded: np.ndarray, top: int, left: int, spacing: int | None) -> np.ndarray:
    """Flag pixel corners that are vertices. All rings through a corner get the same flag."""
    changes_down, changes_across = padded[:-1] != padded[1:], padded[:, :-1] != padded[:, 1:]
    leaves_column = changes_down[:, :-1] | changes_down[:, 1:]
    leaves_row = changes_across[:-1] | changes_across[1:]
    if spacing:
        leaves_column[-top % spacing :: spacing] = True
        leaves_row[:, -left % spacing :: spacing] = True
    return leaves_column & leaves_row


def _simplify_vertices(vertices: np.ndarray, labels: np.ndarray, tolerance: float) -> None:
    """Keep the vertices that remain when GEOS simplifies the window as one coverage.

    The background is included and the window's edge is fixed, so adjacent windows still match.
    """
    isolated = np.pad(labels + 1, 1)
    coverage = _link_chains(
        *_trace_chains(isolated, _find_vertices(isolated, 0, 0, None), 0, 0, labels.shape[1])
    )
    # GEOS tests each vertex against all edges of nearby geometries, so single polygons are faster.
    parts = shapely.get_parts(coverage.to_geometries())
    simplified = shapely.coverage_simplify(parts, tolerance, simplify_boundary=False)
    x, y = shapely.get_coordinates(simplified).astype(np.intp).T
    vertices[1:-1, 1:-1] = False
    vertices[y, x] = True


def _link_chains(chains: np.ndarray, points: np.ndarray) -> Outlines:
    """Link complete sets of chains into rings, and group the rings by polygon and label."""
    by_edge = np.argsort(chains[:, FIRST_EDGE])
    successors, diagonal = by_edge[
        np.searchsorted(chains[by_edge, FIRST_EDGE], chains[:, NEXT_EDGE:POINT_COUNT].T)
    ]
    ring_of = _find_cycles(successors)[0]
    # A valid ring cannot touch itself. Following the diagonal there splits off a hole.
    is_self_touching = (chains[:, DIAGONAL_EDGE] >= 0) & (ring_of[diagonal] == ring_of)
    ring_of, order = _find_cycles(np.where(is_self_touching, diagonal, successors))
    lengths = chains[:, POINT_COUNT]
    points = points.take(
        _concatenate_ranges((np.cumsum(lengths) - lengths)[order], lengths[order]), axis=0
    )
    lengths = np.bincount(ring_of, lengths).astype(np.int64)
    starts, labels = np.cumsum(lengths) - lengths, np.empty_like(lengths)
    labels[ring_of] = chains[:, LABEL]

    areas = _compute_doubled_areas(points, starts, lengths)
    order = np.lexsort((areas < 0, _assign_shells(points, starts, lengths, labels, areas), labels))
    rings = np.append(0, np.cumsum(lengths[order] + 1))
    index = _concatenate_ranges(starts[order], lengths[order] + 1)
    index[rings[1:] - 1] = starts[order]
    polygons = np.flatnonzero(areas[order] > 0)
    unique_labels, regions = np.unique(labels[order][polygons], return_index=True)
    ends = np.append(polygons, len(order)), np.append(regions, len(polygons))
    return Outlines(unique_labels, points.take(index, axis=0), rings, *ends)


def _concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return (starts + lengths - np.cumsum(lengths)).repeat(lengths) + np.arange(lengths.sum())


def _assign_shells(
    points: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    labels: np.ndarray,
    areas: np.ndarray,
) -> np.ndarray:
    """Return for each ring the smallest shell of its label that contains it."""
    is_shell, rings = areas > 0, np.arange(len(areas))
    _, region = np.unique(labels, return_inverse=True)
    any_shell = np.zeros(len(rings), np.int64)
    any_shell[region[is_shell]] = rings[is_shell]
    shell_of = np.where(is_shell, rings, any_shell[region])
    holes = np.flatnonzero(~is_shell & (np.bincount(region, is_shell) > 1)[region])
    if len(holes):
        shells = np.flatnonzero(is_shell & np.isin(region, region[holes]))
        shells = shells[np.argsort(-areas[shells], kind="stable")]
        corners = points.take(_concatenate_ranges(starts[shells], lengths[shells]), axis=0)
        ring_indices = np.arange(len(shells)).repeat(lengths[shells])
        polygons = shapely.polygons(shapely.linearrings(corners, indices=ring_indices))
        # A hole touches other rings at vertices only, so an edge's midpoint is tested.
        midpoints = shapely.points((points[starts[holes]] + points[starts[holes] + 1]) / 2)
        outer, inner = shapely.STRtree(midpoints).query(polygons, predicate="contains")
        has_same_label = labels[shells[outer]] == labels[holes[inner]]
        smallest = np.zeros(len(holes), np.int64)
        np.maximum.at(smallest, inner[has_same_label], outer[has_same_label])
        shell_of[holes] = shells[smallest]
    return shell_of


@njit(cache=True, nogil=True)
def _trace_chains(
    padded: np.ndarray, vertices: np.ndarray, top: int, left: int, image_width: int
) -> Chains:
    """Trace the edges of a window as chains, which end at its border or at another chain."""
    height, width = padded.shape[0] - 2, padded.shape[1] - 2
    untraced, edge_count = np.zeros(padded.shape, np.uint8), 0  # a bit for each side
    for y in range(height):
        above, row, below, untraced_row = (
            padded[y, 1:],
            padded[y + 1],
            padded[y + 2, 1:],
            untraced[y + 1, 1:],
        )
        for x in range(width):
            label = row[x + 1]
            a, b, c, d = above[x] != label, row[x + 2] != label, below[x] != label, row[x] != label
            untraced_row[x] = (a + 2 * b + 4 * c + 8 * d) * (label != 0)
            edge_count += (a + b + c + d) * (label != 0)
    chains, points = np.empty((edge_count, 5), np.int64), np.empty((edge_count, 2), np.int32)
    origin, chain, point_count = (top - 1) * image_width + left - 1, 0, 0
    flat = untraced.ravel()
    for pixel in range(len(flat)):
        while flat[pixel]:
            y, x = divmod(pixel, width + 2)
            side, label, first_point, diagonal_edge = 0, padded[y, x], point_count, -1
            while not flat[pixel] >> side & 1:
                side += 1
            chains[chain, FIRST_EDGE] = 4 * (origin + y * image_width + x) + side
            while untraced[y, x] >> side & 1 and diagonal_edge < 0:
                untraced[y, x] ^= 1 << side
                corner_y, corner_x = y - 1 + CORNER_Y[side], x - 1 + CORNER_X[side]
                points[point_count, 0], points[point_count, 1] = left + corner_x, top + corner_y
                point_count += vertices[corner_y, corner_x]
                ahead_y, ahead_x, outward = y + STEP_Y[side], x + STEP_X[side], (side + 3) % 4
                diagonal_y, diagonal_x = ahead_y + STEP_Y[outward], ahead_x + STEP_X[outward]
                turns_out = padded[diagonal_y, diagonal_x] == label
                if padded[ahead_y, ahead_x] != label:
                    side = (side + 1) % 4
                    if turns_out:
                        diagonal_edge = (
                            4 * (origin + diagonal_y * image_width + diagonal_x) + outward
                        )
                elif turns_out:
                    y, x, side = diagonal_y, diagonal_x, outward
                else:
                    y, x = ahead_y, ahead_x
            chains[chain, NEXT_EDGE] = 4 * (origin + y * image_width + x) + side
            chains[chain, LABEL], chains[chain, DIAGONAL_EDGE] = label, diagonal_edge
            chains[chain, POINT_COUNT] = point_count - first_point
            chain += 1
    return chains[:chain].copy(), points[:point_count].copy()


@njit(cache=True, nogil=True)
def _find_cycles(successors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ring index of each chain, and the chain indices in ring order."""
    ring_of, order = np.full(len(successors), -1), np.empty(len(successors), np.int64)
    rings = count = 0
    for first in range(len(successors)):
        chain, first_position = first, count
        while ring_of[chain] < 0:
            ring_of[chain], order[count] = rings, chain
            chain, count = successors[chain], count + 1
        rings += count > first_position
    return ring_of, order


@njit(cache=True, nogil=True)
def _compute_doubled_areas(
    points: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return twice the signed area of each ring, by the shoelace formula."""
    areas = np.zeros(len(starts), np.int64)
    for ring in range(len(starts)):
        last = starts[ring] + lengths[ring] - 1
        for point in range(starts[ring], starts[ring] + lengths[ring]):
            x, y = np.int64(points[point, 0]), np.int64(points[point, 1])
            areas[ring] += points[last, 0] * y - points[last, 1] * x
            last = point
    return areas
