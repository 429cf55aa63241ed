import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from segcore.core.errors import DataError
from segcore.io.formats import is_sidecar, list_sidecar_names
from segcore.io.images import read_raster

PLANES = np.random.default_rng(0).integers(1, 255, (5, 32, 48), np.uint8)
BANDS = np.moveaxis(PLANES, 0, 2)
TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def create_geotiff(path, count, **profile):
    size = {"height": 32, "width": 48, "count": count, "dtype": "uint8"}
    return rasterio.open(
        path, "w", **size | {"crs": "EPSG:32633", "transform": TRANSFORM} | profile
    )


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "imagej", "metadata": {"axes": "CYX"}},
        {"kind": "ome", "metadata": {"axes": "CYX"}},
        {"photometric": "minisblack", "planarconfig": "separate"},
    ],
)
def test_declared_channels_are_bands(path, options):
    tifffile.imwrite(path, PLANES, **options)
    image = read_raster(path)
    assert np.array_equal(image.pixels, BANDS)
    assert not image.rgb


def test_array_saved_with_trailing_band_axis(path):
    tifffile.imwrite(path, BANDS)
    assert np.array_equal(read_raster(path).pixels, BANDS)


@pytest.mark.parametrize("name", ["é {a}, 'b' #1!.tif", "s3:a?b=c.tif", "long" * 62 + ".tif"])
def test_special_file_names_are_passed_to_gdal(path, name):
    with create_geotiff(path, 1) as dataset:
        dataset.write(PLANES[:1])
    assert read_raster(path.rename(path.with_name(name))).georeference.transform == TRANSFORM[:6]


def test_imagej_palette_is_ignored(path):
    tifffile.imwrite(path, PLANES[0], kind="imagej", colormap=np.zeros((3, 256), np.uint16))
    assert np.array_equal(read_raster(path).pixels, BANDS[..., :1])


def test_miniswhite_is_inverted(path):
    tifffile.imwrite(path, PLANES[0], photometric="miniswhite")
    assert np.array_equal(read_raster(path).pixels, 255 - BANDS[..., :1])


@pytest.mark.parametrize("options", [{"kind": "imagej"}, {"kind": "ome"}, {}])
def test_truncated_stack_is_rejected(path, options):
    tifffile.imwrite(path, PLANES, metadata={"axes": "CYX"}, **options)
    path.write_bytes(path.read_bytes()[:4000])
    with pytest.raises(DataError):
        read_raster(path)


@pytest.mark.parametrize("thumbnail_first", [False, True])
def test_thumbnail_is_ignored(path, thumbnail_first):
    pages = [(PLANES[0], 0), (PLANES[0, :7, :9], 1)]
    with tifffile.TiffWriter(path) as tiff:
        for page, subfile_type in pages[:: -1 if thumbnail_first else 1]:
            tiff.write(page, subfiletype=subfile_type, metadata=None)
    assert np.array_equal(read_raster(path).pixels, BANDS[..., :1])


def test_geotiff_with_overviews_and_nodata(path):
    with create_geotiff(path, 5, nodata=0) as dataset:
        dataset.write(PLANES * (np.arange(48) >= 8))
        dataset.build_overviews([2, 4])
    image = read_raster(path)
    assert np.array_equal(image.pixels[:, 8:], BANDS[:, 8:])
    assert (image.valid == (np.arange(48) >= 8)).all()
    assert image.georeference.transform == TRANSFORM[:6]
    assert rasterio.CRS.from_wkt(image.georeference.crs).to_epsg() == 32633


@pytest.mark.parametrize("internal", [True, False])
def test_internal_and_external_masks(path, internal):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), create_geotiff(path, 3) as dataset:
        dataset.write(PLANES[:3])
        dataset.write_mask(PLANES[4] > 99)
    assert np.array_equal(read_raster(path).valid, PLANES[4] > 99)
    assert {file.name for file in path.parent.iterdir()} <= {"a.tif", *list_sidecar_names("a.tif")}


@pytest.mark.parametrize(
    ("name", "world_name"), [("a.tif", "a.tfw"), ("a.JPG", "a.JGW"), ("a.png", "a.wld")]
)
def test_world_and_auxiliary_files(tmp_path, name, world_name):
    Image.fromarray(PLANES[0]).save(tmp_path / name)
    (tmp_path / world_name).write_text("10\n0\n0\n-10\n500005\n3999995\n")
    georeference = read_raster(tmp_path / name).georeference
    assert (georeference.crs, georeference.transform) == (None, TRANSFORM[:6])
    (tmp_path / f"{name}.aux.xml").write_text("<PAMDataset><SRS>EPSG:32633</SRS></PAMDataset>")
    assert "UTM zone 33N" in read_raster(tmp_path / name).georeference.crs
    assert {world_name, f"{name}.aux.xml"} <= set(list_sidecar_names(name))
    assert all(map(is_sidecar, list_sidecar_names(name)))
    assert not is_sidecar(name)


def test_corrupt_header_byte_gives_image_or_data_error(path):
    tifffile.imwrite(path, BANDS[..., :3], compression="zlib", rowsperstrip=8)
    intact, rng, rejected_count = path.read_bytes(), np.random.default_rng(0), 0
    for position in range(4, 260):
        path.write_bytes(intact[:position] + rng.bytes(1) + intact[position + 1 :])
        try:
            assert read_raster(path, max_megapixels=1).pixels.ndim == 3
        except DataError:
            rejected_count += 1
    assert rejected_count > 20


RADIUS = np.hypot(*np.indices((32, 48)) - 16)


def create_four_band_source(path, writer, fourth_band):
    """Return an array, or an image whose writer tags the fourth band as alpha by default."""
    planes = np.concatenate([PLANES[:3], fourth_band[None].astype(np.uint8)])
    if writer == "array":
        return np.moveaxis(planes, 0, 2)
    if writer == "tifffile":
        tifffile.imwrite(path, np.moveaxis(planes, 0, 2))
    else:
        with create_geotiff(path, 4) as dataset:
            dataset.write(planes)
    return Image.open(path) if writer == "Pillow" else path


@pytest.mark.parametrize("writer", ["rasterio", "tifffile", "Pillow", "array"])
@pytest.mark.parametrize(
    ("fourth_band", "is_alpha"),
    [
        (255 * (RADIUS < 12), True),
        ((290 - 12 * RADIUS).clip(0, 255), True),
        ((PLANES[3] * 1.1 - 20).clip(0, 255), False),
        (PLANES[3] * (RADIUS < 4), False),
        (0 * RADIUS, False),
    ],
    ids=["cut-out", "feathered", "near infrared", "sparse stain", "empty stain"],
)
def test_alpha_detection_and_alpha_setting(path, writer, fourth_band, is_alpha):
    source = create_four_band_source(path, writer, fourth_band)
    for setting, expected in (("auto", is_alpha), (True, True), (False, False)):
        image = read_raster(source, alpha=setting)
        assert image.pixels.shape[2] == 4 - expected
        assert np.array_equal(image.valid, fourth_band >= 1) if expected else image.valid is None


@pytest.mark.parametrize(
    ("profile", "nodata"),
    [
        ({"compress": "lerc"}, np.nan),
        ({"compress": "lerc_deflate"}, None),
        ({"sparse_ok": True}, -9999),
        ({"sparse_ok": True}, float(np.finfo("f4").min)),
        ({"sparse_ok": True, "interleave": "band"}, np.nan),
    ],
)
@pytest.mark.parametrize("count", [1, 3])
def test_nodata_in_lerc_masks_and_sparse_tiles(path, profile, nodata, count):
    left = np.arange(48) < 32
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    with create_geotiff(path, count, dtype="float32", nodata=nodata, **tiles, **profile) as dataset:
        dataset.write(np.where(left, PLANES[:count].astype("f4"), nodata or np.nan))
    image = read_raster(path)
    assert (image.valid == left).all()
    assert np.array_equal(image.pixels[:, left], BANDS[:, left, :count])


@pytest.mark.parametrize(
    "crs",
    [
        "+proj=eqearth +lon_0=11 +datum=WGS84",
        "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=39.25 +lon_0=198 +R=6371229",
        "ESRI:54009",
    ],
)
@pytest.mark.parametrize("key_flavor", ["STANDARD", "ESRI_PE"])
def test_crs_without_geotiff_key_representation(path, crs, key_flavor):
    with create_geotiff(path, 1, crs=crs, geotiff_keys_flavor=key_flavor) as dataset:
        dataset.write(PLANES[:1])
    actual = rasterio.CRS.from_wkt(read_raster(path).georeference.crs)
    assert actual.to_dict() == rasterio.CRS.from_user_input(crs).to_dict()


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
@pytest.mark.parametrize("sidecar_type", ["prj", "aux.xml"])
def test_crs_from_esri_sidecars(tmp_path, name, sidecar_type):
    Image.fromarray(PLANES[0]).save(tmp_path / name)
    (tmp_path / "a.wld").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    text = rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI")
    if sidecar_type == "prj":
        (tmp_path / "a.prj").write_text(text)
    else:
        (tmp_path / f"{name}.aux.xml").write_text(
            '<PAMDataset><Metadata domain="xml:ESRI" format="xml"><GeodataXform><SpatialReference>'
            f"<WKT>{text}</WKT></SpatialReference></GeodataXform></Metadata></PAMDataset>"
        )
    assert rasterio.CRS.from_wkt(read_raster(tmp_path / name).georeference.crs).to_epsg() == 32633


def test_size_limit_counts_bands_from_header(path):
    with create_geotiff(path, 3000, height=3000, width=3000, sparse_ok=True, tiled=True):
        pass
    with pytest.raises(DataError, match=r"3000 bands.*max_megapixels"):
        read_raster(path)
    with pytest.raises(DataError, match="5 bands"):
        read_raster(BANDS, max_megapixels=PLANES[0].size / 1e6)


def test_nodata_values_is_a_colour_key(path):
    pixels = PLANES[:3].copy()
    pixels[:, :4], pixels[0, 4:8] = np.reshape([255, 0, 255], (3, 1, 1)), 255
    with create_geotiff(path, 3) as dataset:
        dataset.write(pixels)
        dataset.update_tags(NODATA_VALUES="255 0 255")
    assert ((np.arange(32) >= 4) == read_raster(path).valid.T).all()
    assert read_raster(path, nodata=np.nan).valid is None
