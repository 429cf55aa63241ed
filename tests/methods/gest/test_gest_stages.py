from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn import metrics
from sklearn.cluster import AgglomerativeClustering
from sklearn.preprocessing import scale

from segcore.methods.gest.clusters import Clusters, cluster_superpixels
from segcore.methods.gest.embeddings import (
    Embeddings,
    count_co_occurrences,
    factorise_pmi,
    train_skip_gram,
)
from segcore.methods.gest.merge import build_candidates, merge_similar_regions
from segcore.methods.gest.rag import WeightedGraph, build_weighted_graph
from segcore.methods.gest.walks import sample_random_walks
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.graph import RegionGraph
from segcore.regions.labels import Superpixels


def build_pixel_graph(values):
    """Return the superpixels and graph of a greyscale image with one superpixel per pixel."""
    channels = np.array([values], np.float32)
    labels = np.arange(1, channels.size + 1, dtype=np.int32).reshape(channels.shape[1:])
    image, superpixels = WorkingImage(channels, labels > 0, False, 1.0), Superpixels(labels)
    return superpixels, build_weighted_graph(image, superpixels, sigma=10)


def test_weights_are_gaussian_and_never_zero():
    _, graph = build_pixel_graph([[0, 10], [20, 1000]])
    assert graph.colour_means[:, 0].tolist() == [0, 10, 20, 1000]
    assert graph.labels[graph.edges].tolist() == [[1, 2], [1, 3], [1, 4], [2, 3], [2, 4], [3, 4]]
    assert graph.is_4_adjacent.tolist() == [1, 1, 0, 0, 1, 1]
    assert graph.weights[:2] == pytest.approx(np.exp([-0.5, -2]))
    assert graph.weights.min() > 0


def test_walks_follow_node2vec_transition_probabilities():
    edges, weights = np.array([[1, 2], [1, 3], [2, 3], [2, 4]]), np.array([1, 3, 2, 0.5])
    graph = WeightedGraph.from_region_graph(
        RegionGraph(edges, np.ones((6, 3))), weights=weights, is_4_adjacent=np.ones(4, bool)
    )
    walks = sample_random_walks(graph, p=2, q=0.25, walks_per_node=20_000, walk_length=3, seed=0)
    walk_counts = Counter(map(tuple, walks.tolist()))
    third_node_counts = np.array([walk_counts[0, 1, node] for node in (0, 2, 3)])
    assert third_node_counts.sum() / 20_000 == pytest.approx(1 / 4, abs=0.01)
    assert third_node_counts / third_node_counts.sum() == pytest.approx(
        np.array([1 / 2, 2, 0.5 * 4]) / 4.5, abs=0.02
    )
    assert walk_counts[4, 4, 4] == 20_000


@pytest.mark.parametrize(
    ("embed", "options"), [(factorise_pmi, {}), (train_skip_gram, {"epochs": 1})]
)
def test_embeddings_alone_separate_two_communities(embed, options):
    if embed is train_skip_gram:
        pytest.importorskip("gensim")
    is_right_part = np.indices((8, 12))[1] >= 5
    _, graph = build_pixel_graph(60 * is_right_part)
    walks = sample_random_walks(graph, p=2, q=0.5, walks_per_node=40, walk_length=20, seed=0)
    embeddings = embed(graph, walks, dimensions=2, window=5, seed=0, **options)
    lookup = cluster_superpixels(graph, embeddings, use_colour=False, cluster_counts=[2]).lookups[0]
    assert np.array_equal(lookup[1:], 1 + is_right_part.ravel())


@pytest.mark.parametrize("window", [1, 3, 50])
def test_co_occurrences_match_a_brute_force_count(window):
    walks, expected = (
        np.random.default_rng(0).integers(0, 30, (40, 6), np.int32),
        np.zeros((30, 30)),
    )
    walks[:30, 0] = range(30)
    for walk in walks:
        for i, j in permutations(range(6), 2):
            expected[walk[i], walk[j]] += max(window + 1 - abs(i - j), 0)
    assert np.array_equal(count_co_occurrences(walks, 30, window).toarray(), expected)


def test_many_superpixels_are_grouped_before_linkage_and_keep_their_clusters(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        "segcore.methods.gest.clusters.pdist", lambda x, m: sizes.append(len(x)) or pdist(x, m)
    )
    ground_truth = np.arange(60)[None].repeat(50, 0) // 20
    ground_truth[7, 7] = 3
    vectors = np.eye(4)[ground_truth.ravel()] + np.random.default_rng(0).normal(0, 0.002, (3000, 4))
    clusters = cluster_superpixels(
        build_pixel_graph(ground_truth)[1],
        Embeddings(vectors),
        use_colour=False,
        cluster_counts=[4],
    )
    assert sizes == [1500]
    assert metrics.rand_score(ground_truth.ravel(), clusters.lookups[0, 1:]) == 1


def test_cuts_and_indices_match_scikit_learn():
    rng = np.random.default_rng(0)
    colours, vectors = rng.integers(0, 100, (6, 10)), rng.normal(size=(60, 5))
    cluster_counts = [1, 2, 7, 40]
    clusters = cluster_superpixels(
        build_pixel_graph(colours)[1],
        Embeddings(vectors),
        use_colour=True,
        cluster_counts=cluster_counts,
    )
    points = scale(np.column_stack([vectors, colours.ravel()]))
    assert clusters.lookups.max(axis=1).tolist() == [40, 7, 2, 1]
    expected = []
    for k, lookup in zip(clusters.cluster_counts[:3], clusters.lookups[:3], strict=True):
        labels = AgglomerativeClustering(k, metric="cosine", linkage="average").fit_predict(points)
        assert metrics.rand_score(labels, lookup[1:]) == 1
        expected.append(
            {
                "silhouette": -metrics.silhouette_score(points, labels),
                "calinski_harabasz": -metrics.calinski_harabasz_score(points, labels),
                "davies_bouldin": metrics.davies_bouldin_score(points, labels),
            }
        )
    indices = np.array([[row[name] for row in expected] for name in expected[0]])
    for name, values in zip(expected[0], indices, strict=True):
        assert clusters.curves[name][:3] == pytest.approx(values)
    rescaled = [(values - values.min()) / np.ptp(values) for values in indices]
    assert clusters.curves["mean_index"][:3] == pytest.approx(np.mean(rescaled, axis=0))
    mean_k = np.array([40, 7, 2])[indices.argmin(axis=1)].mean()
    assert clusters.curves["mean_k"] == pytest.approx(abs(clusters.cluster_counts - mean_k))
    assert np.isnan(clusters.curves["mean_index"][3])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"connected": False}, [1, 1, 2, 2, 3, 1]),
        ({"connected": True}, [1, 1, 2, 2, 3, 4]),
        ({"connected": True, "similarity": 0.99, "anchor": 30}, [1, 1, 1, 1, 2, 3]),
        ({"connected": True, "similarity": 0.99, "anchor": 0}, [1, 1, 1, 1, 1, 1]),
        (
            {"connected": True, "similarity": 1, "anchor": 30, "min_area_fraction": 0.3},
            [1, 1, 2, 2, 3, 3],
        ),
    ],
)
def test_settings_control_how_clusters_are_split_and_merged(settings, expected):
    superpixels, graph = build_pixel_graph([[10, 10, 11, 11, 90, 40]])
    clusters = Clusters(np.array([[0, 1, 1, 2, 2, 3, 1]], np.int32), np.array([3]), {})
    assert build_candidates(superpixels, graph, clusters, **settings)[0][0].tolist() == expected


def build_chain_graph(degrees, areas):
    """Return a path of uniform regions whose two-channel colours are unit vectors at `degrees`."""
    colours = np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    table = np.column_stack([np.ones(len(areas)), colours, colours**2]) * np.c_[areas]
    labels = np.arange(1, len(areas) + 1)
    return RegionGraph(np.c_[labels[:-1], labels[1:]], np.pad(table, [(1, 0), (0, 0)]))


@pytest.mark.parametrize(
    ("degrees", "areas", "expected"),
    [
        # The middle edge is no region's nearest, and the merged pairs' means are 5° apart.
        ([0, 1, 5, 6], [9, 9, 9, 9], [1, 1, 1, 1]),
        # The last region is similar enough only to the mean of the first two, in a second pass.
        ([4, 0, 6], [90, 9, 9], [1, 1, 1]),
        ([0, 30, 50], [9, 2, 9], [1, 2, 2]),
        ([0, 30, 50], [9, 3, 9], [1, 2, 3]),
        # Similar small regions merge, and so exceed min_size, before min_size is applied.
        ([0, 30, 31, 50], [9, 2, 2, 9], [1, 2, 2, 3]),
    ],
)
def test_algorithm_2_merges_across_every_similar_edge_then_small_regions(degrees, areas, expected):
    graph = build_chain_graph(degrees, areas)
    assert merge_similar_regions(graph, np.cos(np.radians(4.5)), 0, 2)[1:].tolist() == expected
