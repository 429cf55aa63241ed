from functools import partial

import numpy as np
import pytest
import tifffile
from skimage.measure import regionprops_table

from segcore import DataError, UsageError
from segcore.analysis.measurement.label_arrays import measure_regions

RNG = np.random.default_rng(0)
LABELS = RNG.choice([0, 3, 4, 90], (2, 5, 6)).repeat(4, axis=1).repeat(4, axis=2)  # ZYX
PIXELS = RNG.integers(0, 4096, (2, 3, 20, 24), np.uint16)  # ZCYX


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i8", "u8", "f4"])
def test_labels_with_gaps_keep_their_numbers_and_match_scikit_image(dtype):
    table = measure_regions(LABELS[0].astype(dtype), PIXELS[0, 0], pixel_size="2 um")
    properties = {"label": "label", "area_um2": "area", "mean_1": "intensity_mean"}
    properties |= {"perimeter_um": "perimeter", "solidity": "solidity"}
    expected = regionprops_table(LABELS[0], PIXELS[0, 0], properties.values(), spacing=(2, 2))
    for column, name in properties.items():
        np.testing.assert_allclose(table[column], expected[name])


def test_labels_beyond_32_bits_keep_their_numbers():
    assert measure_regions(np.array([[2**40, 1]]))["label"].tolist() == [1, 2**40]


def test_stack_gives_the_same_table_in_any_axis_order_and_from_a_file(tmp_path):
    measure_planes = partial(measure_regions, planes="each")
    table = measure_planes(LABELS, PIXELS, axes="ZCYX")
    last = table.iloc[-1]
    assert (last["z"], last["label"], last["sum_3"]) == (1, 90, PIXELS[1, 2][LABELS[1] == 90].sum())
    assert table.equals(measure_planes(LABELS.T, PIXELS.T, axes="XYCZ"))
    tifffile.imwrite(tmp_path / "stack.tif", PIXELS, imagej=True, metadata={"axes": "ZCYX"})
    assert table.equals(measure_planes(LABELS, tmp_path / "stack.tif"))
    without_image = measure_planes(LABELS.T, axes="XYZ")
    assert without_image.equals(table[without_image.columns])
    assert measure_regions(LABELS).equals(without_image.drop(columns="z"))


def test_projected_stack_takes_labels_without_z():
    table = measure_regions(LABELS[0], PIXELS, axes="ZCYX", planes="max")
    assert table.equals(measure_regions(LABELS[0], PIXELS.max(axis=0), axes="CYX"))


def test_nodata_pixels_belong_to_no_region():
    labels, pixels = np.pad([[5, 5, 5]], 1), np.pad([[1, 3, np.nan]], 1)
    masked_labels = np.ma.masked_where(np.isnan(pixels), labels)
    for table in (
        measure_regions(labels, pixels),
        measure_regions(masked_labels, np.nan_to_num(pixels)),
    ):
        assert table[["area_px", "mean_1", "touches_edge"]].to_numpy().tolist() == [[2, 2, 1]]


def test_empty_labels_give_the_columns_and_no_rows():
    table = measure_regions(np.zeros((3, 3), int), pixel_size="1 um")
    assert (len(table), "area_um2" in table) == (0, True)


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        (LABELS > 0, {}, DataError, "binary mask"),
        (LABELS - 1, {}, DataError, "non-negative integers"),
        (LABELS / 2, {}, DataError, "non-negative integers"),
        ("labels.tif", {}, DataError, "integer array"),
        (LABELS, {"image": PIXELS[0, 0]}, DataError, "the image has the axes YX"),
        (LABELS[0].T, {"image": PIXELS[0, 0]}, DataError, "transposed"),
        (LABELS, {"pixel_size": 0.5}, UsageError, "with its unit"),
        (LABELS, {"planes": "sum"}, UsageError, "each, max, mean or bands"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(labels, options, error, message):
    with pytest.raises(error, match=message):
        measure_regions(labels, **options)
