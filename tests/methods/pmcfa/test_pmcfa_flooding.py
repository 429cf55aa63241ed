import heapq
from itertools import count

import numpy as np
import pytest
from skimage.measure import label

from segcore.methods.pmcfa.flooding import flood_classes


@pytest.fixture(params=range(40))
def flood_inputs(request):
    rng = np.random.default_rng(request.param)
    shape, class_count = tuple(rng.integers(1, 20, 2)), rng.integers(1, 5)
    seeds = rng.integers(1, class_count + 1, shape) * (rng.random(shape) < 0.06)
    elevation = rng.integers(0, rng.choice([1, 4, 256]), (*shape, class_count), np.uint8)
    return seeds, elevation, rng.random(shape) < rng.choice([0.7, 1])


def test_seeds_never_change(flood_inputs):
    seeds, _, valid = flood_inputs
    is_seed = valid & (seeds > 0)
    assert np.array_equal(flood_classes(*flood_inputs)[is_seed], seeds[is_seed])


def test_every_component_contains_a_seed_of_its_class(flood_inputs):
    labels = flood_classes(*flood_inputs)
    components = label(labels, connectivity=1)
    assert set(components[labels == flood_inputs[0]]) - {0} == set(components.ravel()) - {0}


def test_exactly_the_seeded_valid_components_are_filled(flood_inputs):
    seeds, _, valid = flood_inputs
    components = label(valid, connectivity=1)
    assert np.array_equal(
        flood_classes(*flood_inputs) > 0, np.isin(components, components[valid & (seeds > 0)])
    )


def test_labels_are_invariant_to_a_monotonic_transform_of_elevation(flood_inputs):
    seeds, elevation, valid = flood_inputs
    assert np.array_equal(
        flood_classes(seeds, elevation // 4, valid),
        flood_classes(seeds, elevation // 4 * 3 + 9, valid),
    )


def test_bucket_queue_matches_a_binary_heap(flood_inputs):
    seeds, elevation, valid = flood_inputs
    labels, heap, insertion_order = seeds * valid, [], count()

    def list_neighbours(y, x):
        adjacent = (y - 1, x), (y, x - 1), (y, x + 1), (y + 1, x)
        return [p for p in adjacent if 0 <= p[0] < len(valid) and 0 <= p[1] < valid.shape[1]]

    def enqueue_pixel(pixel, class_label, level):
        if class_label and valid[pixel] and not labels[pixel]:
            heapq.heappush(
                heap,
                (
                    max(level, elevation[pixel][class_label - 1]),
                    next(insertion_order),
                    pixel,
                    class_label,
                ),
            )

    for pixel in np.ndindex(valid.shape):
        for adjacent in list_neighbours(*pixel):
            enqueue_pixel(pixel, labels[adjacent], 0)
    while heap:
        level, _, pixel, class_label = heapq.heappop(heap)
        if not labels[pixel]:
            labels[pixel] = class_label
            for adjacent in list_neighbours(*pixel):
                enqueue_pixel(adjacent, class_label, level)
    assert np.array_equal(flood_classes(*flood_inputs), labels)


@pytest.mark.parametrize(
    ("first_elevation", "second_elevation", "expected"),
    [
        # On equal elevations, both classes advance at the same rate.
        ([0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0], [1, 1, 1, 2, 2, 2]),
        # The cost of a path is its maximum, not its sum.
        ([0, 1, 1, 1, 1, 0], [0, 0, 0, 0, 2, 0], [1, 1, 1, 1, 1, 2]),
        # A class cannot reach low elevations across another class's pixels.
        ([0, 9, 0, 0, 0, 0], [0, 5, 5, 5, 5, 0], [1, 2, 2, 2, 2, 2]),
    ],
)
def test_each_class_floods_its_own_elevation_map(first_elevation, second_elevation, expected):
    seeds = np.array([[1, 0, 0, 0, 0, 2]])
    assert flood_classes(
        seeds, np.dstack([first_elevation, second_elevation]), seeds >= 0
    ).tolist() == [expected]
