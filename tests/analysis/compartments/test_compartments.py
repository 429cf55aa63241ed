import numpy as np
import pytest
from rasterio import CRS
from skimage.segmentation import expand_labels

from segcore.analysis.compartments import blocks
from segcore.analysis.compartments.columns import join_compartment_columns
from segcore.analysis.compartments.growth import grow_objects
from segcore.analysis.compartments.morphology import expand_objects, subtract_objects
from segcore.analysis.compartments.spots import detect_spots
from segcore.analysis.measurement.region_table import measure_layer
from segcore.config.parsing import parse_settings
from segcore.config.schema import Settings
from segcore.core import label_maps
from segcore.core.errors import DataError, UsageError
from segcore.core.labels import create_label_layer
from segcore.core.raster import Georeference, Raster
from segcore.io.images import open_image
from segcore.io.sources import build_source_from_arguments


def create_objects(labels, pixels=None, **settings):
    """Return a measured layer of a plane or a volume."""
    axes = "ZYX"[-labels.ndim :]
    pixels = np.zeros(labels.shape, np.float32) if pixels is None else pixels.astype(np.float32)
    image = open_image(build_source_from_arguments(pixels, None, axes, None, None), **settings)
    planes = list(labels.reshape(-1, *labels.shape[-2:]).astype(np.int32))
    return measure_layer(create_label_layer(planes, image, has_background=True, spatial_axes=axes))


def read_labels(layer):
    return np.squeeze([plane.labels[:, :] for plane in layer.iter_planes()])


@pytest.fixture(params=[False, True], ids=["one block", "many blocks"])
def block_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(label_maps, "WINDOW_SIZE", 64)
        monkeypatch.setattr(blocks, "VOLUME_BLOCK_DEPTH", 5)


@pytest.mark.parametrize("shape", [(90, 100), (12, 30, 40)])
def test_ring_matches_scikit_image(shape, block_size):
    labels = np.zeros(shape, np.int32)
    labels.flat[np.random.default_rng(0).choice(labels.size, 12, replace=False)] = range(1, 13)
    z_step = {"z_step": "1.3 um"} if len(shape) == 3 else {}
    objects = create_objects(labels, pixel_size="0.5 um", **z_step)
    expected = expand_labels(labels, 3, spacing=(1.3, 0.5, 0.5)[-len(shape) :])
    filled = expand_objects(objects, "cell", "3 um", include_object=True)
    assert np.array_equal(read_labels(filled), expected)
    for ring in expand_objects(objects, "ring", 6), subtract_objects(objects, "ring", filled):
        assert np.array_equal(read_labels(ring), expected * (labels == 0))


def test_ring_on_a_map_in_degrees_is_round_on_the_ground():
    labels = np.pad(np.ones((1, 1), np.int32), 30)
    # At 60 degrees north, a pixel is 11.1 m high and 5.6 m wide.
    georeference = Georeference(CRS.from_epsg(4326).to_wkt(), (1e-4, 0, 10, 0, -1e-4, 60))
    raster = Raster(np.zeros((61, 61, 1), np.uint8), None, False, georeference)
    objects = create_label_layer(labels, raster, has_background=True)
    ring = read_labels(expand_objects(objects, "ring", "104 m"))
    assert (ring[:, 30].sum(), ring[30].sum()) == (2 * 9, 2 * 18)


def test_distance_with_a_unit_needs_a_pixel_size():
    with pytest.raises(DataError, match=r"compartments\.ring\.expand` is 3 um, .* no pixel size"):
        expand_objects(create_objects(np.ones((4, 4))), "ring", "3 um")


@pytest.mark.parametrize("border_value", [60, 250], ids=["dark gap", "bright membrane"])
@pytest.mark.parametrize("depth", [None, 7])
def test_cells_contain_their_nuclei_and_meet_at_the_border(border_value, depth, block_size):
    pixels, labels = np.full((50, 120), 10.0), np.zeros((50, 120), np.int32)
    pixels[10:40, 20:90] = 120
    pixels[10:40, 61:64] = border_value  # 7 pixels from the midpoint of the nuclei
    labels[20:30, 35:45], labels[20:30, 66:76], labels[2:5, 105:110] = 1, 2, 3
    if depth:
        pixels, labels = np.stack([pixels] * depth), np.stack([labels] * depth)
    pixels += np.random.default_rng(0).normal(0, 1, pixels.shape)
    objects = create_objects(labels, pixels)
    cells = read_labels(grow_objects(objects, "cell", objects.image, 1, max_distance=30))
    assert np.array_equal(cells[labels > 0], labels[labels > 0])
    assert (cells[..., 11:39, 21:59] == 1).all()
    assert (cells[..., 11:39, 66:89] == 2).all()
    assert not cells[..., 43:, :].any()
    assert np.array_equal(cells == 3, labels == 3)  # there is no signal around it


@pytest.mark.parametrize("shape", [(1, 70, 150), (9, 40, 90)])
def test_spots_are_counted_for_each_object(shape, block_size):
    depth, height, width = shape
    labels = np.zeros(shape, np.int32)
    labels[:, 3:-3] = 1 + np.arange(width) * 3 // width
    pixels = np.random.default_rng(0).normal(100, 5, shape)
    z, y, x = np.indices(shape)
    for row, column, sigma in (0.3, 0.1, 1.2), (0.7, 0.2, 2.5), (0.5, 0.43, 1.8):
        squared = (z - depth // 2) ** 2 + (y - row * height) ** 2 + (x - column * width) ** 2
        pixels += 40 * np.exp(-squared / (2 * sigma**2))
    objects = create_objects(labels.squeeze(), pixels.squeeze())
    spots = detect_spots(objects, "foci", objects.image, 1)
    table = join_compartment_columns(objects, measure_layer(spots.layer), spots).regions
    assert table["foci_count"].tolist() == [2, 1, 0]
    assert (table["foci_mean_1"][:2] > 115).all()
    assert np.isnan(table["foci_mean_1"][2])


@pytest.mark.parametrize("rate", [0, 0.02])
def test_constant_band_and_single_counts_have_no_spots(rate):
    pixels = 1000 + np.random.default_rng(0).poisson(rate, (60, 60))
    objects = create_objects(np.ones((60, 60)), pixels)
    assert detect_spots(objects, "foci", objects.image, 1).counts[0].tolist() == [0]


def test_image_without_objects_has_empty_compartments():
    objects = create_objects(np.zeros((20, 20)))
    cells = grow_objects(objects, "cell", objects.image, 1)
    spots = detect_spots(objects, "foci", objects.image, 1, within=cells)
    joined = join_compartment_columns(objects, measure_layer(spots.layer), spots)
    assert joined.regions["foci_count"].shape == (0,)


@pytest.mark.parametrize(
    ("compartments", "message"),
    [
        ({"cell": {"grwo": "Actin"}}, "Did you mean 'grow'"),
        ({"cell": "Actin"}, "is written like"),
        ({"cell": {"grow": 2, "expand": 3}}, "exactly one of"),
        ({"cell": {"grow": 2, "within": "cell"}}, "within does not apply to grow"),
        ({"ring": {"expand": "3 parsec"}}, "length with its unit"),
        ({"a": {"expand": 2}, "b": {"subtract_from": "c"}}, "listed before it are: a"),
        ({"../cell": {"expand": 2}}, "should start with a letter"),
    ],
)
def test_invalid_compartment_is_rejected_with_the_cause(compartments, message):
    with pytest.raises(UsageError, match=message):
        parse_settings(Settings, {"compartments": compartments})
