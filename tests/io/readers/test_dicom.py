from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from segcore.core.errors import DataError
from segcore.io.images import open_image, read_raster

STACK = np.random.default_rng(0).integers(20, 4000, (3, 32, 48), np.uint16)
RGB = np.dstack(STACK // 16).astype(np.uint8)
ROW = np.array([[0, 5, 10, 200]], np.uint8)
PYDICOM_SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def make_item(**attributes):
    item = pydicom.Dataset()
    item.update(attributes)
    return item


def make_dataset(pixels, photometric="MONOCHROME2", bit_depth=None, **attributes):
    dataset = make_item(SOPClassUID=uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(pixels, photometric, bit_depth or 8 * pixels.itemsize)
    dataset.update(attributes)
    return dataset


@pytest.fixture
def open_dataset(tmp_path):
    def save_and_open(dataset):
        dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
        return open_image(tmp_path / "a.dcm")

    return save_and_open


def read_calibrated(image):
    pixels = np.array(
        [image.read(plane=plane).pixels[..., 0] for plane in range(image.plane_count)]
    )
    return pixels * image.scales[0] + image.offsets[0] if image.scales else pixels


def test_spacing_and_shared_rescale(open_dataset):
    spacing = {"PixelSpacing": [0.5, 0.25], "SliceThickness": 3, "SpacingBetweenSlices": -2}
    image = open_dataset(make_dataset(STACK, RescaleSlope=2, RescaleIntercept=-1024, **spacing))
    assert (image.axes.stack_spacing, image.pixel_size) == ({"Z": 2000}, (500, 250))
    assert (image.scales, image.offsets) == ((2,), (-1024,))
    assert np.array_equal(image.read(plane=2).pixels[..., 0], STACK[2])


def test_rgb(open_dataset):
    image = open_dataset(make_dataset(RGB, "RGB")).read()
    assert image.rgb and np.array_equal(image.pixels, RGB)


def test_each_frame_has_its_own_rescale(open_dataset):
    rescales = [make_item(RescaleSlope=slope, RescaleIntercept=-5) for slope in (1, 10, 100)]
    measures = make_item(PixelSpacing=[1, 2], SliceThickness=3)
    dataset = make_dataset(
        STACK,
        SharedFunctionalGroupsSequence=[make_item(PixelMeasuresSequence=[measures])],
        PerFrameFunctionalGroupsSequence=[
            make_item(PixelValueTransformationSequence=[rescale]) for rescale in rescales
        ],
    )
    image = open_dataset(dataset)
    assert (image.pixel_size, image.axes.stack_spacing) == ((1000, 2000), {"Z": 3000})
    assert np.array_equal(read_calibrated(image), STACK * [[[1]], [[10]], [[100]]] - 5)


def test_modality_lut_with_padding(open_dataset):
    table = make_item(LUTDescriptor=[300, 0, 16])
    table.add_new("LUTData", "US", [value**2 % 2**16 for value in range(300)])
    dataset = make_dataset(ROW, ModalityLUTSequence=[table])
    dataset.add_new("PixelPaddingValue", "US", 5)
    image = open_dataset(dataset).read()
    assert image.pixels[image.valid].ravel().tolist() == [0, 100, 40_000]


def test_dose_grid(open_dataset):
    image = open_dataset(make_dataset(STACK, DoseGridScaling=0.01, GridFrameOffsetVector=[0, 3, 6]))
    assert image.axes.stack_spacing == {"Z": 3000}
    assert np.allclose(read_calibrated(image), STACK / 100)


@pytest.mark.parametrize(
    ("padding", "limit", "expected"),
    [(5, None, [1, 0, 1, 1]), (0, 10, [0, 0, 0, 1]), (200, 10, [1, 1, 0, 0])],
)
def test_padding_is_nodata(open_dataset, padding, limit, expected):
    dataset = make_dataset(ROW)
    dataset.add_new("PixelPaddingValue", "US", padding)
    dataset.add_new("PixelPaddingRangeLimit", "US", limit)
    assert open_dataset(dataset).read().valid.tolist() == [expected]


def test_monochrome1_is_inverted_within_its_bit_depth(open_dataset):
    image = open_dataset(make_dataset(STACK, "MONOCHROME1", 12))
    assert np.array_equal(read_calibrated(image), 4095 - STACK)


@pytest.mark.parametrize(
    ("units", "expected"), [(4, (300, 200)), (3, None)], ids=["spectral", "two scales"]
)
def test_ultrasound_regions(open_dataset, units, expected):
    make_region = partial(make_item, PhysicalUnitsYDirection=3, PhysicalDeltaY=0.03)
    regions = [
        make_region(PhysicalUnitsXDirection=3, PhysicalDeltaX=0.02),
        make_region(PhysicalUnitsXDirection=units, PhysicalDeltaX=0.5),
    ]
    image = open_dataset(make_dataset(ROW, SequenceOfUltrasoundRegions=regions))
    assert image.pixel_size == expected


def test_a_tiled_slide_is_rejected_by_name(open_dataset):
    with pytest.raises(DataError, match="whole-slide"):
        open_dataset(make_dataset(STACK, TotalPixelMatrixRows=32, TotalPixelMatrixColumns=144))


def test_deflated(open_dataset):
    dataset = make_dataset(STACK)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert np.array_equal(read_calibrated(open_dataset(dataset)), STACK)


@pytest.mark.parametrize("implicit_vr", [True, False])
def test_no_preamble_or_file_meta_information(tmp_path, implicit_vr):
    dataset = make_dataset(STACK)
    del dataset.file_meta
    dataset.save_as(tmp_path / "a.dcm", implicit_vr=implicit_vr, little_endian=True)
    assert np.array_equal(read_calibrated(open_image(tmp_path / "a.dcm")), STACK)


@pytest.mark.parametrize("offset", [0, -2000], ids=["unsigned", "signed"])
@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless])
def test_lossless_compression(open_dataset, syntax, offset):
    pixels = STACK.astype(np.int16) + offset if offset else STACK
    encode = partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12)
    encode = imagecodecs.jpegls_encode if syntax == uid.JPEGLSLossless else encode
    frames = [bytes(encode(frame.view(np.uint16) & 4095)) for frame in pixels]
    dataset = make_dataset(pixels, bit_depth=12, PixelData=encapsulate(frames))
    dataset.file_meta.TransferSyntaxUID = syntax
    assert np.array_equal(read_calibrated(open_dataset(dataset)), pixels)


def test_twelve_bit_jpeg(open_dataset):
    frame = bytes(imagecodecs.jpeg8_encode(STACK[0], level=100, bitspersample=12))
    dataset = make_dataset(STACK[0], bit_depth=12, PixelData=encapsulate([frame]))
    dataset.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    assert np.allclose(read_calibrated(open_dataset(dataset)), STACK[0], atol=3)


@pytest.mark.parametrize(
    ("name", "reference", "tolerance"),
    [
        ("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm", 0),
        ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb_rle.dcm", 0),
        ("SC_rgb_jls_lossy_line.dcm", "SC_rgb_rle.dcm", 3),
        ("SC_rgb_jls_lossy_sample.dcm", "SC_rgb_rle.dcm", 3),
    ],
)
def test_files_from_other_encoders_match_their_originals(name, reference, tolerance):
    expected = np.atleast_3d(pydicom.dcmread(PYDICOM_SAMPLES / reference).pixel_array)
    assert np.allclose(read_raster(PYDICOM_SAMPLES / name).pixels, expected, atol=tolerance)


@pytest.mark.filterwarnings("ignore")
def test_a_text_file_is_rejected(tmp_path):
    (tmp_path / "a.dcm").write_text("not an image\n" * 50)
    with pytest.raises(DataError, match="DICOM"):
        open_image(tmp_path / "a.dcm")
