import numpy as np
import pytest
import tifffile
from PIL import Image

import segcore
from segcore.core.errors import DataError
from segcore.io.images import open_image, read_raster
from segcore.io.sources import ImageSource

STACK = np.random.default_rng(0).integers(1, 255, (2, 5, 2, 32, 48), np.uint8)  # TZCYX
PAGES = STACK[0, :, 0]


def read_planes(image):
    return np.stack([image.read(plane=plane).pixels for plane in range(image.plane_count)])


@pytest.mark.parametrize(
    "options",
    [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True, "compression": "zlib"}],
)
def test_hyperstack_channels_are_bands_of_each_plane(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", STACK, metadata={"axes": "TZCYX"}, **options)
    image = open_image(tmp_path / "a.tif")
    assert image.axes.stack_sizes == {"T": 2, "Z": 5}
    assert np.array_equal(read_planes(image), np.moveaxis(STACK, 2, 4).reshape(10, 32, 48, 2))


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"volumetric": True}, "one by one"])
def test_undeclared_pages_are_planes(tmp_path, options):
    if options == "one by one":
        for page in PAGES:
            tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    else:
        tifffile.imwrite(tmp_path / "a.tif", PAGES, **options)
    assert np.array_equal(read_planes(open_image(tmp_path / "a.tif"))[..., 0], PAGES)
    with pytest.raises(DataError, match="stack of 5 planes"):
        read_raster(tmp_path / "a.tif")


def test_three_slices_that_tifffile_stores_as_one_colour_page(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PAGES[:3], photometric="rgb", metadata={"axes": "ZYX"})
    assert np.array_equal(read_planes(open_image(tmp_path / "a.tif"))[..., 0], PAGES[:3])


@pytest.mark.parametrize("suffix", ["png", "webp", "gif"])
def test_an_animation_is_a_time_series(tmp_path, suffix):
    first, *others = map(Image.fromarray, PAGES)
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=others, lossless=True)
    image = open_image(tmp_path / f"a.{suffix}")
    assert image.axes.stack_sizes == {"T": 5}
    assert np.array_equal(read_planes(image)[..., 0], PAGES)


@pytest.mark.parametrize("axes", ["TZCYX", "zcxty", "XYCZT"])
def test_array_is_read_by_its_axes(axes):
    array = STACK.transpose(["TZCYX".index(axis) for axis in axes.upper()])
    image = open_image(ImageSource(array, axes=axes))
    assert list(image.axes.stack_sizes) == [axis for axis in axes.upper() if axis in "TZ"]
    assert np.array_equal(image.read(plane=9).pixels, np.dstack(STACK[1, 4]))


@pytest.mark.parametrize("axes", ["YX", "ZZX", "ZAX", "TZC"])
def test_invalid_axes_are_rejected(axes):
    with pytest.raises(DataError, match="`axes` names"):
        open_image(ImageSource(PAGES, axes=axes))


@pytest.mark.parametrize("projection", ["max", "mean"])
def test_projections_ignore_nodata(projection):
    is_masked = PAGES > 200
    is_masked[:, :3] = True
    stack = np.ma.masked_array(PAGES, is_masked)
    raster = read_raster(ImageSource(stack, axes="ZYX"), planes=projection)
    expected = getattr(stack, projection)(axis=0)
    assert np.array_equal(raster.valid, ~expected.mask)
    assert np.allclose(raster.pixels[raster.valid, 0], expected.compressed())


@pytest.mark.parametrize("projection", ["max", "mean"])
@pytest.mark.parametrize("axes", ["TZCYX", "ZTCYX"])
def test_projections_collapse_z_and_keep_time(tmp_path, projection, axes):
    array = STACK.transpose(["TZCYX".index(axis) for axis in axes])
    metadata = {"axes": axes, "TimeIncrement": 60, "PhysicalSizeZ": 2}
    tifffile.imwrite(tmp_path / "a.ome.tif", array, metadata=metadata, photometric="minisblack")
    expected = np.moveaxis(getattr(STACK, projection)(axis=1), 1, 3)
    for source in (ImageSource(array, axes=axes), tmp_path / "a.ome.tif"):
        image = open_image(source, planes=projection)
        assert image.axes.stack_sizes == {"T": 2}
        np.testing.assert_allclose(read_planes(image), expected, rtol=1e-6)
    assert image.axes.stack_spacing == {"T": 60}


def test_projections_collapse_undeclared_pages_but_not_a_time_series(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PAGES)
    raster = read_raster(tmp_path / "a.tif", planes="max")
    assert np.array_equal(raster.pixels[..., 0], PAGES.max(axis=0))
    time_series = open_image(ImageSource(PAGES, axes="TYX"), planes="max")
    assert np.array_equal(read_planes(time_series)[..., 0], PAGES)


def test_labels_have_the_callers_axis_order():
    volume = np.zeros((2, 32, 48), np.uint8)
    volume[0, :, 20:] = volume[1, 10:] = 200
    mask = np.indices((32, 48))[1] > 3
    expected = segcore.segment(volume, axes="ZYX", regions=2, mask=mask)
    assert expected.shape == volume.shape and not np.array_equal(*expected)
    labels = segcore.segment(volume.transpose(1, 2, 0), axes="YXZ", regions=2, mask=mask)
    assert np.array_equal(labels, expected.transpose(1, 2, 0))
    labels = segcore.segment(volume.transpose(2, 0, 1), axes="xzy", regions=2, mask=mask.T)
    assert np.array_equal(labels, expected.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("axes", "shape", "planes", "expected"),
    [
        ("ZYX", (1, 8, 9), "each", (1, 8, 9)),
        ("TZCYX", (2, 1, 1, 8, 9), "each", (2, 1, 8, 9)),
        ("YTXZ", (8, 1, 9, 3), "max", (8, 1, 9)),
        ("TZYX", (2, 1, 8, 9), "mean", (2, 8, 9)),
        ("TZYX", (1, 3, 8, 9), "bands", (8, 9)),
    ],
)
def test_only_channels_and_collapsed_axes_are_dropped(axes, shape, planes, expected):
    assert segcore.segment(np.zeros(shape), axes=axes, planes=planes).shape == expected


def test_planes_as_bands(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PAGES[:2], compression="zlib")
    raster = read_raster(tmp_path / "a.tif", planes="bands", band_names=["DAPI", "GFP"])
    assert np.array_equal(raster.pixels, np.dstack(PAGES[:2]))
    assert raster.band_names == ("DAPI", "GFP")


@pytest.mark.parametrize("is_self_contained", [True, False])
def test_multi_file_ome_is_read_only_if_images_are_self_contained(tmp_path, is_self_contained):
    """Micro-Manager saves each position in a file of its own; others each plane."""

    def format_tiff_data(file_index, z):
        uuid = f'<UUID FileName="{file_index}.ome.tif">urn:uuid:{file_index}</UUID>'
        return f'<TiffData IFD="0" PlaneCount="1" FirstZ="{z}">{uuid}</TiffData>'

    def format_image(*planes):
        sizes = f'SizeX="48" SizeY="32" SizeC="1" SizeT="1" SizeZ="{len(planes)}"'
        pixels = f'<Pixels DimensionOrder="XYZCT" Type="uint8" {sizes}>{"".join(planes)}</Pixels>'
        return f'<Image ID="Image:0">{pixels}</Image>'

    images = (
        format_image(format_tiff_data(0, 0)) + format_image(format_tiff_data(1, 0))
        if is_self_contained
        else format_image(format_tiff_data(0, 0), format_tiff_data(1, 1))
    )
    for file_index in (0, 1):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{file_index}">{images}</OME>'
        tifffile.imwrite(
            tmp_path / f"{file_index}.ome.tif", PAGES[file_index], description=xml, metadata=None
        )
    for file_index in (0, 1):
        if is_self_contained:
            assert np.array_equal(
                read_raster(tmp_path / f"{file_index}.ome.tif").pixels[..., 0], PAGES[file_index]
            )
        else:
            with pytest.raises(DataError, match="other files"):
                open_image(tmp_path / f"{file_index}.ome.tif")
