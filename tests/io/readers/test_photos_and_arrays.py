import errno
import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps
from skimage import data

from segcore.core.errors import DataError
from segcore.io.images import open_image, read_raster
from segcore.io.sources import ImageSource
from segcore.preprocessing.working_image import prepare_image

PHOTO = data.astronaut()[:256:4, :384:4]
HEIC = Path(__file__).with_name("rotated.heic")  # three ramps, with orientation 6


def save_image(image, path, **options):
    image.save(path, **options)
    return path


def compute_mean_error(raster, expected):
    assert raster.pixels.shape == np.atleast_3d(expected).shape
    return np.abs(raster.pixels - np.atleast_3d(expected).astype(float)).mean()


@pytest.mark.parametrize("suffix", ["JPG", "png", "Tif", "bmp", "webp", "avif", "gif", "ppm"])
def test_format_is_detected_from_content(tmp_path, suffix):
    path = save_image(Image.fromarray(PHOTO), tmp_path / f"a.{suffix}").rename(tmp_path / "b.jpeg")
    raster = read_raster(path)
    assert raster.rgb
    assert raster.valid is None
    assert compute_mean_error(raster, PHOTO) <= (0 if suffix in ("png", "Tif", "bmp", "ppm") else 8)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    image = Image.fromarray(PHOTO)
    image.getexif()[274] = orientation
    path = save_image(image.copy(), tmp_path / f"a.{suffix}", exif=image.getexif().tobytes())
    for source in (path, Image.open(path), image):
        assert (
            compute_mean_error(read_raster(source), np.asarray(ImageOps.exif_transpose(image))) < 8
        )


def test_heic_is_detected_from_content_and_oriented_once(tmp_path):
    rows, columns = np.indices((64, 96))
    ramps = np.dstack([2 * columns, 3 * rows, 255 - rows - columns])
    (tmp_path / "a.jpg").write_bytes(HEIC.read_bytes())
    assert compute_mean_error(read_raster(tmp_path / "a.jpg"), np.rot90(ramps, -1)) < 3


def test_a_photo_with_an_embedded_preview_is_one_image(tmp_path):
    image = Image.fromarray(PHOTO)
    image.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[image.reduce(2)])
    assert compute_mean_error(read_raster(tmp_path / "a.jpg"), PHOTO) < 8


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, suffix) for mode in ("1", "L", "P") for suffix in ("png", "tif", "bmp")),
        ("CMYK", "jpg"),
        ("CMYK", "tif"),
    ],
)
def test_colour_modes(tmp_path, mode, suffix):
    image = Image.fromarray(PHOTO).convert(mode)
    raster = read_raster(save_image(image, tmp_path / f"a.{suffix}"))
    if mode == "1":
        assert np.array_equal(raster.pixels[..., 0] > 0, image)
    else:
        expected = np.asarray(image.convert("L" if mode == "L" else "RGB"))
        assert compute_mean_error(raster, expected) <= (8 if suffix == "jpg" else 0)


def test_sixteen_bit_colour_png_keeps_its_depth(tmp_path):
    pixels = PHOTO.astype(np.uint16) + 1000
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    assert compute_mean_error(read_raster(tmp_path / "a.png"), pixels) == 0


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGBA", "png"), ("LA", "png"), ("RGBA", "tif"), ("RGBA", "webp")]
)
def test_only_full_transparency_is_nodata(tmp_path, mode, suffix):
    alpha = np.full(PHOTO.shape[:2], 255, np.uint8)
    alpha[:10], alpha[10:20] = 0, 1
    image = Image.fromarray(np.dstack([PHOTO, alpha])).convert(mode)
    for source in (save_image(image, tmp_path / f"a.{suffix}"), np.asarray(image), image):
        raster = read_raster(source)
        assert np.array_equal(raster.valid, alpha > 0)
        assert raster.pixels.shape[2] == len(mode) - 1


def test_non_alpha_fourth_band_is_kept():
    raster = read_raster(np.dstack([PHOTO, PHOTO[..., 0]]).astype(np.uint16))
    assert (raster.pixels.shape[2], raster.valid, raster.rgb) == (4, None, False)


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr", "HSV", "RGBX", "LAB"])
def test_pillow_images_are_read_by_their_mode(mode):
    raster = read_raster(Image.fromarray(PHOTO).convert(mode))
    assert raster.rgb
    assert compute_mean_error(raster, PHOTO) < (20 if mode == "P" else 2)


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
def test_high_bit_depth_pillow_images_keep_their_values(dtype):
    values = PHOTO[..., 0].astype(dtype) + 1000
    assert compute_mean_error(read_raster(Image.fromarray(values)), values) == 0


def test_a_transparent_palette_entry_is_nodata():
    image = Image.fromarray(PHOTO).quantize(8)
    image.info["transparency"] = 3
    assert np.array_equal(read_raster(image).valid, np.asarray(image) != 3)


def test_a_bmp_with_its_fourth_byte_left_at_zero_is_opaque(tmp_path):
    masks = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    header = struct.pack("<IiiHHI20x4I", 56, 96, -64, 1, 32, 3, *masks)
    pixels = np.dstack([PHOTO[..., ::-1], 0 * PHOTO[..., 0]]).tobytes()
    (tmp_path / "a.bmp").write_bytes(struct.pack("<2s8xI", b"BM", 70) + header + pixels)
    assert Image.open(tmp_path / "a.bmp").mode == "RGBA"
    raster = read_raster(tmp_path / "a.bmp")
    assert (raster.valid, compute_mean_error(raster, PHOTO)) == (None, 0)


@pytest.mark.parametrize("shape", [(64, 96, 16), (64, 96, 32), (32, 32, 200)])
def test_an_unambiguous_shape_has_its_bands_last(shape):
    assert read_raster(np.zeros(shape)).pixels.shape == shape


@pytest.mark.parametrize("band_count", [50, 70, 200])
def test_an_ambiguous_shape_needs_axes_whatever_its_values(band_count):
    cube = PHOTO @ np.random.default_rng(0).random((3, band_count))
    for array, axes in ((cube, "YXC"), (np.moveaxis(cube, 2, 0), "CYX")):
        with pytest.raises(DataError, match=r"ambiguous.*name its axes"):
            read_raster(array)
        assert compute_mean_error(read_raster(ImageSource(array, axes=axes)), cube) == 0


def test_nodata_in_arrays():
    black_and_red = np.array([[[0, 0, 0], [255, 0, 0]]], np.uint8)
    assert read_raster(black_and_red, nodata=0).valid.tolist() == [[False, True]]
    one_band_missing = np.array([[[-9999, 3, 3], [3, 3, 3]]], np.int16)
    assert read_raster(one_band_missing, nodata=-9999).valid.tolist() == [[False, True]]
    values = np.ma.masked_equal([[np.nan, np.inf, 7, -1]], 7)
    assert read_raster(values).valid.tolist() == [[False, False, False, True]]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(5), "shape"),
        (np.zeros((0, 5)), "shape"),
        (np.zeros((2, 5, 5, 3)), "shape"),
        (np.zeros((3, 64, 64)), "bands last"),
        (np.zeros((64, 128, 128)), "volume"),
        (np.zeros((64, 64, 64)), "volume"),
        (np.zeros((30, 100, 120)), "volume"),
        (np.zeros((5, 5), complex), "real numbers"),
        (None, "real numbers"),
    ],
)
def test_invalid_arrays_are_rejected(array, message):
    with pytest.raises(DataError, match=message):
        read_raster(array)


@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "tif", "bmp", "webp", "heic", "avif", "gif", "ppm"]
)
@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.6, 0.95])
def test_truncated_files_are_rejected(tmp_path, suffix, kept_fraction):
    path = tmp_path / f"a.{suffix}"
    content = (HEIC if suffix == "heic" else save_image(Image.fromarray(PHOTO), path)).read_bytes()
    path.write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(DataError, match=r"empty|truncated|damaged") as raised:
        read_raster(path)
    assert str(tmp_path) not in str(raised.value)


def test_a_thumbnail_does_not_hide_that_a_jpeg_is_truncated(tmp_path):
    thumbnail = imagecodecs.jpeg8_encode(PHOTO[:8, :8].copy())
    path = save_image(
        Image.fromarray(PHOTO), tmp_path / "a.jpg", comment=thumbnail, progressive=True
    )
    assert compute_mean_error(read_raster(path), np.asarray(Image.open(path))) == 0
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(DataError, match="truncated"):
        read_raster(path)


def encode_jpeg(mode="RGB", pixels=PHOTO, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", quality=95, **options)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize(
    "options", [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}]
)
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: (
            content[: len(content) // 2] + bytes(512) + content[len(content) // 2 + 512 :]
        ),
        lambda content: content[: len(content) // 2] + bytes(len(content) // 2) + content[-2:],
        lambda content: content[:-500] + content[-2:],
        lambda content: content[:-500] + content,
    ],
    ids=["zeroed middle", "zeroed end", "truncated scan", "truncated before a second image"],
)
def test_corrupt_jpeg_is_rejected(tmp_path, mode, options, corrupt):
    (tmp_path / "a.jpg").write_bytes(
        corrupt(encode_jpeg(mode, data.astronaut()[::2, ::2], **options))
    )
    with pytest.raises(DataError, match="damaged"):
        read_raster(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    "modify",
    [
        lambda content: content[:-2] + bytes(300) + content[-2:],
        lambda content: content[:-2] + b"the camera's own notes" + content[-2:],
        lambda content: content.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1) + bytes(300),
        lambda content: content.replace(b"JFIF\0\1", b"JFIF\0\2"),
    ],
)
def test_non_conforming_intact_jpeg_is_read(tmp_path, modify):
    (tmp_path / "a.jpg").write_bytes(modify(encode_jpeg()))
    assert (
        compute_mean_error(
            read_raster(tmp_path / "a.jpg"), np.asarray(Image.open(io.BytesIO(encode_jpeg())))
        )
        == 0
    )


@pytest.mark.parametrize("options", [{"optimize": True}, {"progressive": True}])
def test_uniform_jpeg_area_may_be_encoded_as_zeros(tmp_path, options):
    padded = np.pad(PHOTO, [(400, 400), (400, 400), (0, 0)])
    content = encode_jpeg(pixels=padded, **options)
    assert bytes(100) in content
    (tmp_path / "a.jpg").write_bytes(content)
    assert compute_mean_error(read_raster(tmp_path / "a.jpg"), padded) < 1


def test_text_file_is_rejected(tmp_path):
    (tmp_path / "a.jpg").write_text("<html>Not found</html>")
    with pytest.raises(DataError, match="not an image"):
        read_raster(tmp_path / "a.jpg")


def test_size_limit_is_checked_from_the_header(tmp_path):
    content = bytearray(imagecodecs.png_encode(PHOTO.copy()))
    content[16:24] = struct.pack(">II", 50_000, 40_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(DataError, match=r"50000 × 40000.*max_megapixels"):
        read_raster(tmp_path / "a.png")


@pytest.mark.parametrize("failure", [OSError(errno.ESTALE, "Stale file handle"), MemoryError()])
def test_system_errors_propagate_unchanged(tmp_path, monkeypatch, failure):
    def raise_failure(*_):
        raise failure

    monkeypatch.setattr(imagecodecs, "png_decode", raise_failure)
    with pytest.raises(type(failure)):
        read_raster(save_image(Image.fromarray(PHOTO), tmp_path / "a.png"))
    with pytest.raises(FileNotFoundError):
        read_raster(Path(tmp_path, "missing.png"))


def test_public_samples(test_data):
    rejected, shapes = {}, []
    for path in sorted((test_data / "formats").glob("*/*.*")):
        try:
            image = prepare_image(open_image(path, planes="max").read(), megapixels=0.02)
        except DataError as error:
            rejected[path.stem] = str(error)
            continue
        lossy = path.stem.endswith(("jpg", "palette", "half"))
        if path.stem.startswith("shapes") and not lossy:
            shapes.append(image.channels)
    assert sorted(rejected) == ["shapes_multi_color"]
    assert all("pages" in message for message in rejected.values())
    assert len(shapes) > 10
    assert all(np.array_equal(channels, shapes[0]) for channels in shapes)


@pytest.mark.parametrize("suffix", ["bmp", "gif", "jpg", "png", "tif", "webp", "jp2"])
@pytest.mark.parametrize("world_suffix", ["wld", "{0}{1}w", "{2}w"])
def test_world_file_gives_a_georeference_or_is_rejected(tmp_path, suffix, world_suffix):
    path = tmp_path / f"a.{suffix}"
    Image.new("L", (8, 8)).save(path)
    world_path = path.with_suffix("." + world_suffix.format(suffix[0], suffix[-1], suffix))
    world_path.write_text("2\n0\n0\n-2\n11\n9\n")
    raster = read_raster(path, pixel_size="2 m")
    assert raster.georeference.transform == (2, 0, 10, 0, -2, 10)
    assert raster.pixel_size == (2e6, 2e6)  # as no CRS gives it units
    world_path.write_text(world_path.read_text(), "utf-8-sig")
    assert read_raster(path).georeference == raster.georeference
    world_path.write_text("2\n0\n0")
    with pytest.raises(DataError, match=f"{world_path.name} is not a valid world file"):
        read_raster(path)


def test_corrupt_exif_block_is_ignored(tmp_path):
    path = tmp_path / "a.png"
    Image.new("L", (8, 4)).save(path, exif=b"Exif\0\0not a TIFF header")
    assert read_raster(path).shape == (4, 8)
