import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from skimage import data

import segcore
from segcore.core.errors import DataError, UsageError
from segcore.methods.gest.settings import GestSettings
from segcore.pipeline.settings import ImageSettings
from segcore.pipeline.steps import IMAGE, Step, compute_step
from segcore.preprocessing.working_image import WorkingImage
from segcore.regions.labels import label_components

PHOTO = data.astronaut()[::4, ::4]
needs_gensim = pytest.mark.skipif(not find_spec("gensim"), reason="gensim is not installed")
GENSIM = pytest.param({"embedding": "gensim"}, marks=needs_gensim)


def run_gest(channels, valid=None, **settings):
    valid = np.ones(channels.shape[1:], bool) if valid is None else valid
    method = GestSettings(**settings)
    step = method.build_candidates_step(IMAGE, ImageSettings())
    results = {IMAGE: WorkingImage(channels.astype(np.float32), valid, False, 1.0)}
    return compute_step(method.build_selection_step(IMAGE, step), results).lookup[
        results[step].base
    ]


def describe_step(step):
    arguments = step.arguments.items()
    return step.function, {k: describe_step(v) if isinstance(v, Step) else v for k, v in arguments}


def find_changed_stages(**settings):
    def describe_stages(method):
        selection = method.build_selection_step(
            IMAGE, method.build_candidates_step(IMAGE, ImageSettings())
        )
        return {
            step.stage: describe_step(step) for step in selection.iter_ancestors() if step.stage
        }

    before, after = describe_stages(GestSettings()), describe_stages(GestSettings(**settings))
    return {stage for stage in before if before[stage] != after[stage]}


def test_a_setting_changes_only_the_stages_that_depend_on_it():
    assert find_changed_stages(k="21") == find_changed_stages(select="redundancy") == {"select"}
    assert find_changed_stages(k=30) == {"clusters", "merge", "select"}
    assert find_changed_stages(merge="false") == {"merge", "select"}
    assert find_changed_stages(epochs=3, cell_size=9) == set()


@pytest.mark.parametrize("superpixels", ["meanshift", "slic"])
@pytest.mark.parametrize("bands", [1, 6])
def test_noisy_quadrants_are_segmented_exactly(superpixels, bands):
    ground_truth = np.array([[1, 2], [3, 4]]).repeat(60, 0).repeat(70, 1)
    channels = np.random.default_rng(0).normal(30, 1, (bands, *ground_truth.shape))
    channels[-1] += np.array([0, -20, 20, 65, 0])[ground_truth]
    assert np.array_equal(run_gest(channels, superpixels=superpixels), ground_truth)


def test_a_lower_min_contrast_keeps_more_regions():
    counts = [segcore.segment(PHOTO, "gest", min_contrast=value).max() for value in (1, 10, 1000)]
    assert counts[0] > counts[1] > counts[2] == 1


def test_clustering_is_skipped_with_fewer_superpixels_than_the_largest_k():
    ground_truth = np.arange(1, 4).repeat(40)[None].repeat(40, 0)
    assert np.array_equal(run_gest(np.array([0, 10, 40, 90])[ground_truth][None]), ground_truth)


@pytest.mark.parametrize("features", ["both", "embedding", "colour"])
@pytest.mark.parametrize("k", [1, 7, 30])
def test_k_is_the_number_of_clusters(features, k):
    settings = {"k": k, "features": features, "connected": False, "merge": False}
    assert segcore.segment(PHOTO, method="gest", **settings).max() == k


@pytest.mark.parametrize(
    "settings",
    [{}, {"k": 5000}, GENSIM, {"superpixels": "slic"}, {"select": "redundancy"}],
    ids=str,
)
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (1, 4000), (60, 50)])
@pytest.mark.parametrize("valid_fraction", [0, 0.6, 1])
def test_degenerate_shapes_and_masks_give_connected_regions(settings, shape, valid_fraction):
    rng = np.random.default_rng(1)
    valid = rng.random(shape) < valid_fraction
    labels = run_gest(rng.uniform(0, 100, (2, *shape)), valid, **settings)
    assert np.array_equal(labels > 0, valid)
    assert label_components(labels).max() == labels.max() == len(np.unique(labels[valid]))


@pytest.mark.parametrize("superpixels", ["meanshift", "slic"])
def test_a_constant_image_is_one_region(superpixels):
    assert (
        run_gest(np.full((3, 64, 64), 41.3), superpixels=superpixels, k=5, merge=False).max() == 1
    )


def test_size_limit_errors_name_the_limit_and_the_setting():
    with pytest.raises(DataError, match=r"4 megapixels.*working_megapixels"):
        run_gest(np.zeros((1, 2100, 2000)))
    with pytest.raises(DataError, match=r"10,000 superpixels.*working_megapixels"):
        run_gest(np.zeros((1, 150, 150)), np.indices((150, 150)).sum(axis=0) % 2 == 0)


def test_only_the_gensim_embedding_needs_gensim(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    assert segcore.segment(PHOTO, method="gest").max() > 1
    with pytest.raises(UsageError, match=r"gest\.embedding.*gensim is not installed"):
        segcore.segment(PHOTO, method="gest", embedding="gensim")


@needs_gensim
def test_labels_do_not_depend_on_hash_seed_or_blas_threads(tmp_path):
    np.save(tmp_path / "photo.npy", PHOTO)
    script = """import numpy as np, segcore
for name in "factorised", "gensim":
    labels = segcore.segment(np.load("photo.npy"), method="gest", embedding=name, merge=False)
    np.save(name, labels)
"""
    environment = os.environ | {"PYTHONHASHSEED": "7", "OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    for name in "factorised", "gensim":
        labels = segcore.segment(PHOTO, method="gest", embedding=name, merge=False)
        assert np.array_equal(labels, np.load(tmp_path / f"{name}.npy"))
