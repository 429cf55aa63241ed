"""Converting the arrays of the `rag` stage and its neighbours to a networkx graph."""

from typing import Any

import networkx as nx
import numpy as np
from scipy.ndimage import center_of_mass

from segcore.regions.graph import RegionGraph
from segcore.regions.superpixel_graph import SuperpixelGraph


def build_networkx_graph(
    rag: dict[str, Any], superpixels: np.ndarray, embeddings: np.ndarray | None
) -> nx.Graph:
    """Build the graph that `Result.load_graph` documents.

    Args:
        rag: The fields of a `rag` artifact, of this or an earlier release.
        superpixels: (height, width) labels at the working resolution.
        embeddings: (N, dimensions) vectors in the order of the nodes, if there are any.
    """
    rag = rag if "labels" in rag else _migrate_fields(rag)
    labels = rag["labels"]
    centroids = np.reshape(center_of_mass(superpixels > 0, superpixels, labels), (-1, 2))
    node_columns = {
        "area_px": rag["areas"].tolist(),
        "centroid_row": centroids[:, 0].tolist(),
        "centroid_col": centroids[:, 1].tolist(),
        "colour_mean": rag["colour_means"],
        "colour_std": rag["colour_stds"],
    } | ({} if embeddings is None else {"embedding": embeddings})
    differences = np.diff(rag["colour_means"][rag["edges"]], axis=1)[:, 0]
    edge_columns = {"colour_distance": np.linalg.norm(differences, axis=1).tolist()}
    if "weights" in rag:
        edge_columns["weight"] = rag["weights"].tolist()
        edge_columns["is_4_adjacent"] = rag["is_4_adjacent"].tolist()
    graph = nx.Graph(superpixels=superpixels)
    for index, label in enumerate(labels.tolist()):
        graph.add_node(label, **{name: column[index] for name, column in node_columns.items()})
    for index, pair in enumerate(labels[rag["edges"]].tolist()):
        graph.add_edge(*pair, **{name: column[index] for name, column in edge_columns.items()})
    return graph


def _migrate_fields(rag: dict[str, Any]) -> dict[str, Any]:
    """Earlier releases stored one table of moments with a row for nodata, and edges as labels."""
    moments = rag["moments"] if "moments" in rag else rag["regions"]
    fields = vars(SuperpixelGraph.from_region_graph(RegionGraph(rag["edges"], moments)))
    if "weights" not in rag:
        return fields
    return fields | {"weights": rag["weights"], "is_4_adjacent": rag["shares_side"]}
