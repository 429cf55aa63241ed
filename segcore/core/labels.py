"""Label layers: the result of a segmentation, as analyses, writers and metrics take it.

A `LabelLayer` has its image's axes. The spatial axes are those that a region extends along, and the
others are batch axes. A layer has two kinds of view:

- A `LabelFrame` is one index of the batch axes: a plane, or a volume if Z is spatial. It has one
  numbering 1..N and one region table, in which row i describes label i + 1.
- A `LabelPlane` is one YX plane, whose labels are read by windows.

Code that handles table rows iterates over frames, and code that handles pixels iterates over
planes, so neither depends on which axes are spatial.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from segcore.core.axes import Axes, Axis
from segcore.core.image import Image
from segcore.core.label_maps import (
    LabelMap,
    compute_adjacency,
    count_differing_pairs,
    encode_pairs,
    list_windows,
    sum_by_pair,
)
from segcore.core.lazy_sequence import LazySequence
from segcore.core.raster import Raster, Shape, Window

type Table = dict[str, np.ndarray]  # equally long columns, by name

DEFAULT_LAYER_NAME = "regions"


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelLayer:
    """Named labels at the full resolution of an image. Use `create_label_layer` to build one.

    Label 0 is no region: it is nodata or, if `has_background`, background.

    Attributes:
        name: Distinguishes the layers of one image, such as "regions" and "cytoplasm".
        axes: The image's axes.
        spatial_axes: "YX" or "ZYX". The other axes are batch axes.
        label_maps: A (height, width) int32 map for each plane. The sequence may be lazy.
        has_background: Whether the regions are objects, which need not cover the image.
        image: Supplies bands, nodata and georeference. None for labels without an image.
        valid_masks: For each plane, a map that is nonzero where there is data. Where this or an
            item is None, the image defines nodata.
        region_counts: N for each frame, or None to use its highest label. A layer that shares
            another's numbering sets it, since it may lack some of the labels.
        label_values: For each frame, the (N,) ascending numbers that files and the column `label`
            show for the labels 1..N, such as those of an edited file. None for 1..N.
        tables: The region table of each frame, or None until `measure_layer` has added them.
    """

    name: str = DEFAULT_LAYER_NAME
    axes: Axes
    spatial_axes: str = "YX"
    label_maps: Sequence[LabelMap]
    has_background: bool = False
    image: Image | None = None
    valid_masks: Sequence[LabelMap | None] | None = None
    region_counts: Sequence[int] | None = None
    label_values: Sequence[np.ndarray] | None = None
    tables: Sequence[Table] | None = None
    _max_labels: dict[int, int] = field(default_factory=dict, init=False, repr=False)  # by plane

    @property
    def plane_shape(self) -> Shape:
        """(height, width) of a plane, in pixels."""
        return self.axes.plane_shape

    @cached_property
    def frame_plane_indices(self) -> np.ndarray:
        """The plane indices of each frame, of shape (frames, planes per frame)."""
        return self.axes.group_planes(self.spatial_axes)

    @cached_property
    def plane_frame_indices(self) -> np.ndarray:
        """The frame index of each plane, of shape (planes,)."""
        return np.argsort(self.frame_plane_indices.ravel()) // self.frame_plane_indices.shape[1]

    @property
    def is_volume(self) -> bool:
        """Whether a frame has several planes."""
        return self.frame_plane_indices.shape[1] > 1

    @property
    def frame_count(self) -> int:
        """The product of the sizes of the batch axes."""
        return len(self.frame_plane_indices)

    @property
    def region_count(self) -> int:
        """The number of regions in all frames."""
        return sum(frame.region_count for frame in self.iter_frames())

    @cached_property
    def regions(self) -> Table:
        """The region tables of all frames, concatenated."""
        tables = [frame.regions for frame in self.iter_frames()]
        return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

    def iter_frames(self) -> Iterator[LabelFrame]:
        """Yield the frames in C order of the batch axes."""
        return (LabelFrame(self, index) for index in range(self.frame_count))

    def iter_planes(self) -> Iterator[LabelPlane]:
        """Yield the planes in C order of the stack axes."""
        return map(self.get_plane, range(self.axes.plane_count))

    def get_plane(self, plane_index: int) -> LabelPlane:
        """Return a view of one plane, without reading it.

        Args:
            plane_index: An index in `range(axes.plane_count)`.
        """
        return LabelPlane(self, plane_index)

    def with_columns(self, *tables: Table) -> Self:
        """Return a copy of a measured layer with more columns, which are joined on access.

        Args:
            *tables: For each frame, columns of numbers or text with one row for each region.
        """

        def join_columns(index: int) -> Table:
            return LabelFrame(self, index).regions | tables[index]

        return self.with_tables(LazySequence(self.frame_count, join_columns))

    def with_tables(self, tables: Sequence[Table]) -> Self:
        """Return a copy with other region tables.

        Args:
            tables: The table of each frame. The sequence may be lazy.
        """
        layer = replace(self, tables=tables)
        object.__setattr__(layer, "_max_labels", self._max_labels)  # the labels are the same
        return layer


@dataclass(frozen=True, eq=False)
class LabelFrame:
    """A view of the planes of `layer` that share one numbering. `index` counts frames from 0."""

    layer: LabelLayer
    index: int

    @property
    def region_count(self) -> int:
        """N, where the frame's regions are labelled 1..N."""
        if self.layer.region_counts is not None:
            return self.layer.region_counts[self.index]
        return max(plane.max_label for plane in self.iter_planes())

    @property
    def label_values(self) -> np.ndarray:
        """The (N,) numbers that files and tables show for the labels 1..N."""
        if self.layer.label_values is None:
            return np.arange(1, self.region_count + 1)
        return self.layer.label_values[self.index]

    @cached_property
    def regions(self) -> Table:
        """The region table, with one row for each label 1..N."""
        if self.layer.tables is None:
            raise ValueError(f"layer {self.layer.name!r} has no table; call `measure_layer` on it")
        return self.layer.tables[self.index]

    @property
    def position(self) -> dict[str, int]:
        """As `LabelPlane.position`. A volume has only its indices on the batch axes."""
        position = next(self.iter_planes()).position
        if not self.layer.is_volume:
            return position
        excluded = {"plane", *self.layer.spatial_axes.lower()}
        return {name: index for name, index in position.items() if name not in excluded}

    def read_labels(self) -> np.ndarray:
        """Read the whole frame, as (height, width) or, for a volume, (depth, height, width)."""
        planes = [plane.labels[:, :] for plane in self.iter_planes()]
        return np.stack(planes) if self.layer.is_volume else planes[0]

    def iter_planes(self) -> Iterator[LabelPlane]:
        """Yield the frame's planes in order."""
        return map(self.layer.get_plane, self.layer.frame_plane_indices[self.index].tolist())


@dataclass(frozen=True, eq=False)
class LabelPlane:
    """A view of one YX plane of `layer`. `index` counts planes from 0, as in `Image.read`."""

    layer: LabelLayer
    index: int

    @cached_property
    def labels(self) -> LabelMap:
        """The (height, width) int32 label map."""
        return self.layer.label_maps[self.index]

    @cached_property
    def valid(self) -> LabelMap | None:
        """The plane's item of `LabelLayer.valid_masks`, if any."""
        return self.layer.valid_masks[self.index] if self.layer.valid_masks else None

    @cached_property
    def frame(self) -> LabelFrame:
        """The frame that contains this plane."""
        return LabelFrame(self.layer, int(self.layer.plane_frame_indices[self.index]))

    @property
    def regions(self) -> Table:
        """The region table of `frame`."""
        return self.frame.regions

    @property
    def max_label(self) -> int:
        """The highest label in this plane."""
        cache = self.layer._max_labels
        if self.index not in cache:
            cache[self.index] = int(self.labels.max())
        return cache[self.index]

    @property
    def shape(self) -> Shape:
        """(height, width) in pixels."""
        return self.layer.plane_shape

    @property
    def image(self) -> Image | None:
        """The layer's image."""
        return self.layer.image

    @property
    def has_background(self) -> bool:
        """Whether the layer's label 0 may be background."""
        return self.layer.has_background

    @property
    def all_valid(self) -> bool:
        """Whether the plane is known to have no nodata, without reading it."""
        return self.valid is None and (self.image is None or self.image.all_valid)

    @property
    def position(self) -> dict[str, int]:
        """The table columns "plane", "t" and "z" that apply, from 0. Empty for a 2D image."""
        if self.layer.axes.plane_count == 1:
            return {}
        indices = self.layer.axes.locate_plane(self.index)
        named = {name.lower(): index for name, index in indices.items() if name != "Q"}
        return {"plane": self.index} | named

    def read_valid_mask(self, window: Window) -> np.ndarray | None:
        """Read where a window has data.

        Args:
            window: Row and column slices.

        Returns:
            A bool array of the window's shape, or None if every pixel has data.
        """
        if self.valid is not None:
            return self.valid[window].astype(bool, copy=False)
        if self.image and not self.image.all_valid:
            return self.image.read(window, plane=self.index).valid
        return None


def create_label_layer(
    labels: LabelMap | Sequence[LabelMap],
    image: Image | Raster | None = None,
    *,
    has_background: bool = False,
    valid: LabelMap | None = None,
    spatial_axes: str = "YX",
    name: str = DEFAULT_LAYER_NAME,
) -> LabelLayer:
    """Build an unmeasured layer from label maps.

    Args:
        labels: One (height, width) int32 map, or a possibly lazy sequence with one for each plane.
        image: The labelled image, whose axes the layer takes. Without it, planes lie along Q.
        has_background: Whether label 0 may be background.
        valid: A (height, width) map that is nonzero where every plane has data. None leaves nodata
            to the image.
        spatial_axes: "YX", or "ZYX" if one numbering runs through the planes of a volume. An
            image without a Z axis always gets "YX".
        name: The layer's name.

    Returns:
        The layer. It holds at most one plane of a lazy sequence.
    """
    label_maps = labels if isinstance(labels, Sequence) else [labels]
    label_maps = LazySequence(len(label_maps), lru_cache(1)(label_maps.__getitem__))
    if isinstance(image, Raster):
        image = Image.from_raster(image)
    if image:
        axes = image.axes
    else:
        stack = [Axis("Q", len(label_maps))] if len(label_maps) > 1 else []
        axes = Axes.from_plane_shape(label_maps[0].shape, stack=stack)
    return LabelLayer(
        name=name,
        axes=axes,
        spatial_axes=spatial_axes if "Z" in axes.names else "YX",
        label_maps=label_maps,
        has_background=has_background,
        image=image,
        valid_masks=None if valid is None else [valid] * len(label_maps),
    )


def get_pixel_counts(table: Table) -> np.ndarray:
    """Return each region's number of pixels or, in a volume, of voxels.

    Args:
        table: A region table.
    """
    return table["volume_px" if "volume_px" in table else "area_px"]


def compute_frame_adjacency(frame: LabelFrame) -> tuple[np.ndarray, np.ndarray]:
    """Find the pairs of labels that touch along any spatial axis. Label 0 is included.

    Args:
        frame: A plane or a volume. At most two planes are held at a time.

    Returns:
        (pairs, 2) labels with the lower first, and (pairs,) counts of adjacent pixel pairs.
    """
    keys, counts, previous = [], [], None
    for plane in frame.iter_planes():
        pairs, lengths = compute_adjacency(plane.labels)
        keys.append(encode_pairs(*pairs.T))
        counts.append(lengths)
        if previous is not None:
            for window in list_windows(plane.shape):
                window_keys, window_counts = count_differing_pairs(
                    (previous[window], plane.labels[window])
                )
                keys.append(window_keys)
                counts.append(window_counts)
        previous = plane.labels
    lower, higher, totals = sum_by_pair(np.concatenate(keys), np.concatenate(counts))
    return np.column_stack([lower, higher]), totals
