import io
import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from skimage import data

import segcore
from segcore.core.errors import DataError, UsageError
from segcore.core.metadata import ImageMetadata
from segcore.io.images import open_image
from segcore.methods.model_based.image_statistics import compute_image_statistics
from segcore.methods.model_based.scale import plan_tile_grid
from segcore.methods.model_based.settings import WEIGHTS_DIRECTORY
from segcore.models.model_file import read_model, read_training_hashes, write_model

LEARNED = WEIGHTS_DIRECTORY / "learned.npz"


def plan_grid(image, model, region_size):
    statistics = compute_image_statistics(image, None)
    return plan_tile_grid(statistics, model, region_size=region_size, megapixels=1, tile_size=256)


@pytest.mark.parametrize("region_size", ["auto", None, 17.5])
def test_round_trip_preserves_cut_region_size_and_hashes(tmp_path, region_size):
    path = tmp_path / "model.npz"
    write_model(path, replace(read_model(LEARNED), cut=-0.5, region_size=region_size))
    model = read_model(path)
    assert (model.cut, model.region_size) == (-0.5, region_size)
    assert model.hashes == read_training_hashes(LEARNED)


def test_spec_in_the_file_determines_scale_and_halo(tmp_path):
    model, path = read_model(LEARNED), tmp_path / "model.npz"
    write_model(path, replace(model, spec=replace(model.spec, halo=96, target_diameter=30)))
    image = open_image(np.zeros((800, 800), np.uint8))
    grids = [plan_grid(image, each, region_size=60) for each in (LEARNED, path)]
    assert [(grid.halo, grid.working_shape) for grid in grids] == [
        (128, (320, 320)),
        (96, (400, 400)),
    ]


@pytest.fixture
def calibrated_model(tmp_path):
    bands = ImageMetadata(band_names=["DAPI", "GFP"], band_numbers=[1, 2], band_count=2)
    model = replace(
        read_model(WEIGHTS_DIRECTORY / "objects.npz"),
        region_size=20.0,
        pixel_size=0.5,
        band_sets=(bands,),
    )
    write_model(tmp_path / "calibrated.npz", model)
    return tmp_path / "calibrated.npz"


def test_model_accepts_only_its_bands_in_any_order(calibrated_model):
    pixels = np.dstack([data.coins(), data.coins() // 2, data.coins() // 3])[100:220, :160]

    def segment_bands(indices, **settings):
        settings |= {"model": calibrated_model, "alpha": False}
        return segcore.segment(pixels[..., indices], "objects", **settings)

    expected = segment_bands([0, 1], band_names=["DAPI", "GFP"])
    assert expected.max() > 1
    assert np.array_equal(segment_bands([1, 0], band_names=["gfp", "dapi"]), expected)
    assert np.array_equal(segment_bands([0, 1]), expected)
    with pytest.raises(DataError, match="bands DAPI, GFP, but this image has DAPI, RFP"):
        segment_bands([0, 1], band_names=["DAPI", "RFP"])
    with pytest.raises(DataError, match="this image has 1, 2, 3 of 3"):
        segment_bands([0, 1, 2])


@pytest.mark.parametrize(
    ("pixel_size", "region_size", "expected"),
    [("0.25 um", "auto", 40), ("0.5 um", "auto", 20), (None, "auto", 20), ("0.25 um", 30, 30)],
)
def test_region_size_is_converted_by_pixel_size(
    calibrated_model, pixel_size, region_size, expected
):
    image = open_image(np.zeros((200, 200, 2), np.uint8), alpha=False, pixel_size=pixel_size)
    grid = plan_grid(image, calibrated_model, region_size)
    assert grid.object_diameter * 200 / grid.working_shape[0] == pytest.approx(expected, rel=0.01)


def replace_arrays(**arrays):
    file = io.BytesIO()
    np.savez(file, **dict(np.load(LEARNED)) | arrays)
    return file.getvalue()


def replace_spec(**fields):
    spec = json.dumps(asdict(read_model(LEARNED).spec) | fields)
    return replace_arrays(format=3, pixel_size=0, band_sets="[]", spec=spec)


INVALID_FILES = {
    "empty": lambda: b"",
    "text": lambda: b"not a model",
    "truncated": lambda: LEARNED.read_bytes()[:100_000],
    "newer format": lambda: replace_arrays(format=4),
    "wrong shape": lambda: replace_arrays(**{"network/look.0.weight": np.zeros((3, 3))}),
    "NaN weight": lambda: replace_arrays(**{"scorer/layers.2.bias": [np.nan]}),
    "pickled": lambda: replace_arrays(hashes=np.array([None])),
    "wrong architecture": lambda: replace_spec(architecture="vit_projection"),
    "wrong stride": lambda: replace_spec(stride=16),
    "unaligned halo": lambda: replace_spec(halo=100),
    "fractional halo": lambda: replace_spec(halo=64.0),
    "zero diameter": lambda: replace_spec(target_diameter=0),
}


@pytest.mark.parametrize("defect", INVALID_FILES)
def test_invalid_model_is_rejected(tmp_path, defect):
    (tmp_path / "model.npz").write_bytes(INVALID_FILES[defect]())
    with pytest.raises(UsageError, match="is damaged"):
        segcore.segment(np.eye(9), model=tmp_path / "model.npz")


def test_unknown_architecture_is_named_in_the_error(tmp_path):
    (tmp_path / "model.npz").write_bytes(replace_spec(architecture="future_net"))
    with pytest.raises(UsageError, match=r"'future_net'.* Upgrade segcore"):
        read_model(tmp_path / "model.npz")


def test_missing_model_and_model_for_another_method_are_rejected(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.npz"):
        segcore.segment(np.eye(9), model=tmp_path / "absent.npz")
    with pytest.raises(UsageError, match="for `objects`, not for `learned`"):
        segcore.segment(np.eye(9), model=WEIGHTS_DIRECTORY / "objects.npz")
