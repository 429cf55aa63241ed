import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.io import savemat
from sklearn.metrics import rand_score

from segcore.core.errors import DataError
from segcore.core.labels import create_label_layer
from segcore.io.imported_labels import read_candidates, read_segmentation, select_imported_candidate
from segcore.io.writers.labels import write_labels


def create_cell_array(*maps):
    array = np.empty((1, len(maps)), object)
    for index, labels in enumerate(maps):
        array[0, index] = labels
    return array


def read_as_mat(directory, **content):
    savemat(directory / "a.mat", content)
    return read_candidates(directory / "a.mat")


def test_zero_is_background_unless_the_file_declares_it_nodata(tmp_path):
    labels = np.array([[0, 1, 2, 0]], np.uint8)
    Image.fromarray(labels).save(tmp_path / "external.png")
    write_labels(tmp_path / "exported.tif", create_label_layer(labels))
    external, exported = (
        read_segmentation(tmp_path / name).get_plane(0) for name in ("external.png", "exported.tif")
    )
    assert external.labels.tolist() == exported.labels.tolist() == [[0, 1, 2, 0]]
    assert (external.has_background, external.valid) == (True, None)
    assert (exported.has_background, exported.valid.tolist()) == (
        False,
        [[False, True, True, False]],
    )


def test_segs_need_not_be_nested(tmp_path):
    maps = np.random.default_rng(0).integers(0, 4, (3, 7, 9))
    candidates = read_as_mat(tmp_path, segs=create_cell_array(*(maps * 10.0)))
    assert candidates.levels.tolist() == [1, 2, 3]
    assert np.array_equal([candidates[index] for index in range(3)], maps + 1)


def test_ucm2_levels_match_connected_components_of_the_threshold(tmp_path):
    rng = np.random.default_rng(0)
    ucm2 = np.zeros((13, 17))
    for strength in (0.1, 0.3, 0.5, 0.7):
        labels = np.kron(rng.integers(0, 2, (3, 4)), np.ones((2, 2)))
        ucm2[2:-1:2, 1::2][np.diff(labels, axis=0) != 0] = strength
        ucm2[1::2, 2:-1:2][np.diff(labels, axis=1) != 0] = strength
    ucm2[::2, ::2] = ndimage.maximum_filter(ucm2, 3)[::2, ::2]
    candidates = read_as_mat(tmp_path, ucm2=ucm2)
    assert len(set(candidates.region_counts)) > 2
    for index, level in enumerate(candidates.levels):
        expected = ndimage.label(ucm2 <= level, np.ones((3, 3)))[0][1::2, 1::2]
        assert rand_score(expected.ravel(), candidates[index].ravel()) == 1


def test_selection_is_by_level_or_by_a_typical_region_count(tmp_path):
    maps = [np.arange(200)[None] % count for count in (200, 14, 5, 2)]
    candidates = read_as_mat(tmp_path, segs=create_cell_array(*maps))
    assert select_imported_candidate(candidates).index == 1
    assert select_imported_candidate(candidates, level=3).lookup.max() == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"other": 1}, "neither"),
        ({"segs": create_cell_array(np.ones((2, 2)), np.ones((3, 2)))}, "one size"),
        ({"segs": create_cell_array("text")}, "label matrices"),
        ({"ucm2": np.zeros((4, 4))}, "twice"),
        ({"ucm2": np.full((5, 5), 255)}, "0 to 1"),
    ],
)
def test_invalid_files_are_rejected_with_the_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read_as_mat(tmp_path, **content)
