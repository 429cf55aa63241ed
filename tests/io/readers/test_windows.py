import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from rasterio.enums import Resampling
from skimage.measure import block_reduce

from segcore.core import image
from segcore.core.errors import DataError
from segcore.io import decoding
from segcore.io.images import open_image, read_raster

RNG = np.random.default_rng(0)
SHAPE = 1013, 1130  # above the size that is always decoded whole
PIXELS = RNG.integers(1, 4096, (*SHAPE, 2), np.uint16)
PLANES = np.moveaxis(PIXELS, 2, 0)
TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)
WINDOWS = [np.s_[:1, :1], np.s_[100:357, 255:900], np.s_[1000:2000, 1100:], np.s_[500:510, :]]
ORIENTATIONS = {
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    6: lambda a: np.rot90(a, -1),
    8: np.rot90,
}


def create_tiff_writer(data=PIXELS, **options):
    defaults = {"photometric": "minisblack", "planarconfig": "contig"}
    return lambda path: tifffile.imwrite(path, data, **defaults | options)


def create_gdal_writer(planes=PLANES, **profile):
    def write_file(path):
        size = dict(zip(("count", "height", "width"), planes.shape, strict=True))
        georeference = {"crs": "EPSG:32633", "transform": TRANSFORM, "dtype": planes.dtype}
        with rasterio.open(path, "w", **size, **georeference, **profile) as file:
            file.write(planes)

    return write_file


def write_ome_zarr(path, levels=(PLANES,), version=3):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    for index, level in enumerate(levels):
        group.create_array(str(index), data=level, chunks=(1, 512, 512))
    scale = [{"type": "scale", "scale": [1, 650, 650]}]
    pyramid = {
        "axes": [{"name": "c"}, *({"name": axis, "unit": "nanometer"} for axis in "yx")],
        "datasets": [
            {"path": str(n), "coordinateTransformations": scale} for n in range(len(levels))
        ],
    }
    attributes = {"multiscales": [pyramid], "omero": {"channels": [{"label": "A"}, {"label": "B"}]}}
    group.attrs.update({"ome": attributes} if version == 3 else attributes)


WRITERS = {
    "plain.tif": create_tiff_writer(),
    "big-endian.tif": create_tiff_writer(PLANES, byteorder=">", planarconfig="separate"),
    "strips.tif": create_tiff_writer(compression="zstd", predictor=True, rowsperstrip=7),
    "one-strip.tif": create_tiff_writer(compression="zstd", rowsperstrip=2000),
    "tiles.tif": create_tiff_writer(
        PLANES, tile=(128, 256), compression="zstd", planarconfig="separate"
    ),
    "pages.ome.tif": create_tiff_writer(
        PLANES, tile=(256, 256), planarconfig=None, metadata={"axes": "CYX"}
    ),
    "imagej.tif": create_tiff_writer(PLANES, imagej=True, truncate=True, planarconfig=None),
    "cog.tif": create_gdal_writer(driver="COG", compress="zstd", level=1),
    "lerc.tif": create_gdal_writer(compress="lerc", tiled=True),
    "a.jp2": create_gdal_writer(driver="JP2OpenJPEG", reversible=True, quality=100, blockxsize=256),
    "a.zarr": write_ome_zarr,
    "old.zarr": lambda path: write_ome_zarr(path, version=2),
}


@pytest.mark.parametrize("name", WRITERS)
def test_windowed_reads_match_the_full_image_in_any_thread(tmp_path, name):
    WRITERS[name](tmp_path / name)
    image = open_image(tmp_path / name)
    assert (image.shape, image.band_count, image.dtype, image.all_valid) == (
        SHAPE,
        2,
        np.uint16,
        True,
    )
    assert image.supports_windows == (name != "one-strip.tif")
    with ThreadPoolExecutor(4) as threads:
        for window, raster in zip(WINDOWS, threads.map(image.read, WINDOWS), strict=True):
            assert np.array_equal(raster.pixels, PIXELS[window])


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_windows_use_oriented_coordinates(tmp_path, orientation):
    create_tiff_writer(tile=(256, 256), extratags=[(274, "H", 1, orientation)])(tmp_path / "a.tif")
    window = np.s_[10:300, 700:1000]
    actual = open_image(tmp_path / "a.tif").read(window).pixels
    assert np.array_equal(actual, ORIENTATIONS[orientation](PIXELS)[window])


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("reduction", [2, 7, 300])
def test_downsampling_averages_valid_pixels(tmp_path, monkeypatch, reduction):
    monkeypatch.setattr(image, "CHUNK_SIZE", 200)
    valid = (RNG.random(SHAPE) > 0.3) & (np.arange(SHAPE[1]) < 600)
    create_gdal_writer(np.where(valid, PLANES, 9999), nodata=9999, tiled=True)(tmp_path / "a.tif")
    raster = open_image(tmp_path / "a.tif").read(np.s_[30:, 50:], reduction)
    values = np.where(valid[..., None], PIXELS, np.nan)[30:, 50:]
    means = block_reduce(values, (reduction, reduction, 1), np.nanmean, np.nan)
    assert np.array_equal(raster.valid, np.isfinite(means[..., 0]))
    assert np.abs(raster.pixels - means)[raster.valid].max() <= 0.51
    expected = (10 * reduction, 0, 500_500, 0, -10 * reduction, 3_999_700)
    assert raster.georeference.transform == expected


@pytest.mark.parametrize("name", ["a.ome.tif", "a.svs", "a.zarr"])
def test_coarsest_sufficient_pyramid_level_is_read(tmp_path, name):
    levels = [np.full_like(PLANES[:, ::step, ::step], step) for step in (1, 4, 16)]
    if name == "a.zarr":
        write_ome_zarr(tmp_path / name, levels)
    with tifffile.TiffWriter(tmp_path / name.replace("zarr", "tif")) as file:
        for index, level in enumerate(levels):
            options = {"subifds": 2 * (not index), "subfiletype": int(index > 0)}
            if name == "a.svs":
                options = {"description": "Aperio Image|MPP = 0.65", "metadata": None}
            file.write(level[0], tile=(64, 64), **options)
            if name == "a.svs" and not index:
                file.write(level[0, :50, :60], **options)
    image = open_image(tmp_path / name)
    for reduction, step in {2: 1, 4: 4, 5: 1, 9: 4, 16: 16, 100: 16}.items():
        raster = image.read(None, reduction)
        assert raster.shape == PIXELS[::reduction, ::reduction].shape[:2]
        assert (raster.pixels == step).all()
    assert image.pixel_size == (None if name == "a.ome.tif" else (0.65, 0.65))


@pytest.mark.parametrize("compress", ["none", "lerc"])
def test_overviews_are_aligned_and_masked(tmp_path, compress):
    ramps = np.indices(SHAPE, np.uint16)
    create_gdal_writer(ramps, compress=compress, tiled=True)(tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.write_mask(ramps[1] < 800)
        file.build_overviews([2, 4, 8], Resampling.average)
    image = open_image(tmp_path / "a.tif")
    raster = image.read(np.s_[320:640, 640:960], 8)
    assert len(image.level_shapes) == 4
    assert np.abs(raster.pixels - np.dstack(ramps[:, 324:640:8, 644:960:8] * 1.0))[:, :19].max() < 6
    assert raster.valid[:, :19].all() and not raster.valid[:, 21:].any()


@pytest.fixture
def huge_tiff(tmp_path):
    profile = {"height": 9000, "width": 9000, "count": 1, "dtype": "uint8", "transform": TRANSFORM}
    rasterio.open(tmp_path / "a.tif", "w", sparse_ok=True, tiled=True, **profile).close()
    return tmp_path / "a.tif"


def test_downsampled_read_has_bounded_memory(huge_tiff):
    image = open_image(huge_tiff)
    tracemalloc.start()
    assert image.read(None, 30).shape == (300, 300)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 9000**2 / 4


def test_size_limits_apply_to_the_header_and_each_read(tmp_path):
    for name, size in (("slide.tif", 50_000), ("oversized.tif", 200_000)):
        blocks = {"tiled": True, "blockxsize": 2048, "blockysize": 2048, "sparse_ok": True}
        rasterio.open(
            tmp_path / name, "w", "GTiff", size, size, 1, None, TRANSFORM, "uint8", **blocks
        ).close()
    assert open_image(tmp_path / "slide.tif").read(np.s_[-9:, -9:]).shape == (9, 9)
    with pytest.raises(DataError, match="limit of 250 mega"):
        read_raster(tmp_path / "slide.tif")
    with pytest.raises(DataError, match="limit of 20000 mega"):
        open_image(tmp_path / "oversized.tif")


def test_alpha_detection_is_shared_by_all_windows(tmp_path):
    rgba = RNG.integers(1, 200, (*SHAPE, 4), np.uint8)
    rgba[:100, :100, 3] = 255  # a cloud, in the near infrared
    tifffile.imwrite(tmp_path / "a.tif", rgba, tile=(256, 256))
    assert open_image(tmp_path / "a.tif").read(np.s_[:50, :50]).pixels.shape[2] == 4


def test_forked_process_opens_its_own_handle(tmp_path):
    WRITERS["lerc.tif"](tmp_path / "a.tif")
    image = open_image(tmp_path / "a.tif")

    def check_window():
        assert np.array_equal(image.read(np.s_[1:, 1:]).pixels, PIXELS[1:, 1:])

    children = [multiprocessing.get_context("fork").Process(target=check_window) for _ in range(2)]
    for child in children:
        child.start()
    check_window()
    assert [child.join() or child.exitcode for child in children] == [0, 0]


@pytest.mark.parametrize(("is_alpha", "band_count"), [(True, 1), (False, 2)])
def test_alpha_detection_samples_patches_of_a_large_file(
    tmp_path, monkeypatch, is_alpha, band_count
):
    monkeypatch.setattr(decoding, "_MAX_ALPHA_SAMPLE_MEGAPIXELS", 0.1)
    last_band = np.where(PLANES[1] > 999, 65_535, 0).astype(np.uint16) if is_alpha else PLANES[1]
    create_tiff_writer(np.dstack([PLANES[0], last_band]), extrasamples=["unassalpha"])(
        tmp_path / "a.tif"
    )
    assert open_image(tmp_path / "a.tif").band_count == band_count
    assert open_image(PIXELS, alpha=True).band_count == 1


def test_cached_plane_serves_windows_without_decoding(tmp_path):
    path = tmp_path / "a.tif"
    create_tiff_writer()(path)
    image = open_image(path)
    image.read()
    path.write_bytes(b"")
    assert np.array_equal(image.read(WINDOWS[1]).pixels, PIXELS[WINDOWS[1]])
    with pytest.raises(DataError, match="truncated"):
        image.read(reduction=2)
