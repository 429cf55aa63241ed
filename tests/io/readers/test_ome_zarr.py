import json

import numpy as np
import pytest
import zarr

from segcore.core.errors import DataError
from segcore.io.images import open_image, read_raster

PLANES = np.random.default_rng(0).integers(1, 255, (3, 32, 48), np.uint8)
SCALE = {"type": "scale", "scale": [2, 0.25, 0.5]}


def create_axes(names, unit="micrometer"):
    return [{"name": name, "unit": unit} for name in names]


def write_zarr(path, multiscale, transforms=(), pixels=PLANES, **attributes):
    group = zarr.open_group(path, mode="w")
    group.create_array("0", data=pixels)
    datasets = [{"path": "0", "coordinateTransformations": list(transforms)}]
    group.attrs["ome"] = {"multiscales": [multiscale | {"datasets": datasets}], **attributes}
    return path


@pytest.mark.parametrize(("version", "separator"), [("0.1", "."), ("0.2", "/"), ("0.3", "/")])
def test_undeclared_chunk_separator(tmp_path, version, separator):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    encoding = {"name": "v2", "separator": separator}
    pixels = PLANES[None, :, None]
    group.create_array("0", data=pixels, chunks=(1, 1, 1, 16, 16), chunk_key_encoding=encoding)
    group.attrs["multiscales"] = [{"version": version, "datasets": [{"path": "0"}]}]
    metadata = json.loads((tmp_path / "0/.zarray").read_text())
    del metadata["dimension_separator"]
    (tmp_path / "0/.zarray").write_text(json.dumps(metadata))
    assert np.array_equal(read_raster(tmp_path).pixels, np.dstack(PLANES))


@pytest.mark.parametrize(
    ("labels", "dtype", "expected_rgb"),
    [
        ([None] * 3, np.uint8, True),
        (["Red", "Green", "Blue"], np.uint8, True),
        (["Channel 0", "Channel 1", "Channel 2"], np.uint8, True),
        (["Cy3", "GFP", "DAPI"], np.uint8, False),
        ([None] * 3, np.uint16, False),
    ],
)
def test_rgb_channels(tmp_path, labels, dtype, expected_rgb):
    colours = ["FF0000", "00ff00", "0000FF"]
    channels = [{"color": c, "label": label} for c, label in zip(colours, labels, strict=True)]
    multiscale = {"axes": create_axes("cyx")}
    write_zarr(tmp_path, multiscale, pixels=PLANES.astype(dtype), omero={"channels": channels})
    assert read_raster(tmp_path).rgb == expected_rgb


@pytest.mark.parametrize(
    "transform",
    [
        SCALE | {"output": "intrinsic"},
        {
            "type": "sequence",
            "output": {"name": "intrinsic"},
            "transformations": [SCALE, {"type": "translation", "translation": [9, 9, 9]}],
        },
    ],
)
def test_version_0_6_uses_the_output_coordinate_system(tmp_path, transform):
    multiscale = {
        "coordinateSystems": [
            {"name": "stage", "axes": create_axes("zyx", "millimeter")},
            {"name": "intrinsic", "axes": create_axes("zyx")},
        ],
        "coordinateTransformations": [{"type": "scale", "scale": [1e-3] * 3, "output": "stage"}],
    }
    image = open_image(write_zarr(tmp_path, multiscale, [transform], version="0.6"))
    assert (image.pixel_size, image.axes.stack_spacing) == ((0.25, 0.5), {"Z": 2})
    assert np.array_equal(image.read(plane=2).pixels[..., 0], PLANES[2])


def test_version_0_5_multiplies_dataset_and_multiscale_scales(tmp_path):
    multiscale = {"axes": create_axes("zyx"), "coordinateTransformations": [SCALE]}
    image = open_image(write_zarr(tmp_path, multiscale, [SCALE], version="0.5"))
    assert (image.pixel_size, image.axes.stack_spacing) == ((0.0625, 0.25), {"Z": 4})


def test_scale_stored_as_an_array_gives_no_pixel_size(tmp_path):
    write_zarr(tmp_path, {"axes": create_axes("zyx")}, [{"type": "scale", "path": "scale"}])
    assert open_image(tmp_path).pixel_size is None


@pytest.mark.parametrize(
    ("version", "axes", "message"),
    [("0.10", "zyx", r"version 0\.10"), ("1.0", "zyx", r"version 1\.0"), ("0.5", "yx", "axes")],
)
def test_unsupported_version_or_axes_are_named(tmp_path, version, axes, message):
    with pytest.raises(DataError, match=message):
        open_image(write_zarr(tmp_path, {"axes": create_axes(axes)}, version=version))
