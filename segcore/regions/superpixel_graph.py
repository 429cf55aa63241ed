"""The region adjacency graph of superpixels, in the form that the `rag` stage stores."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from segcore.regions.graph import RegionGraph
from segcore.regions.statistics import compute_mean_and_std


@dataclass(frozen=True)
class SuperpixelGraph:
    """Node i is row i of each node array, and `edges` holds such row indices.

    Colours are in the units of `WorkingImage.channels`. The sums add up exactly when nodes merge.
    """

    labels: np.ndarray  # (N,) each node's label in the superpixel map, which is i + 1
    areas: np.ndarray  # (N,) in working pixels
    colour_means: np.ndarray  # (N, channels)
    colour_stds: np.ndarray  # (N, channels)
    colour_sums: np.ndarray  # (N, channels)
    colour_square_sums: np.ndarray  # (N, channels)
    edges: np.ndarray  # (edges, 2)

    @classmethod
    def from_region_graph(cls, graph: RegionGraph, **edge_arrays: np.ndarray) -> Self:
        """Convert a graph that is indexed by label.

        Args:
            graph: A graph whose `regions` are the result of `compute_moments`.
            **edge_arrays: The further fields of a subclass.
        """
        moments = graph.regions[1:]
        labels = np.arange(1, len(moments) + 1, dtype=np.int32)
        means, stds = compute_mean_and_std(moments)
        sums, square_sums = np.split(moments[:, 1:], 2, axis=1)
        areas = moments[:, 0].astype(np.int64)
        return cls(labels, areas, means, stds, sums, square_sums, graph.edges - 1, **edge_arrays)

    @property
    def node_count(self) -> int:
        """The number of superpixels, N."""
        return len(self.labels)

    def to_region_graph(self) -> RegionGraph:
        """Return the graph indexed by label, with the colour moments as its `regions`."""
        moments = np.column_stack([self.areas, self.colour_sums, self.colour_square_sums])
        return RegionGraph(self.edges + 1, np.pad(moments, [(1, 0), (0, 0)]))
