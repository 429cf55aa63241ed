"""Time each reader against a direct library call, and windowed reads against a full read."""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from runpy import run_path
from typing import Any

import cv2
import czifile
import mrcfile
import numpy as np
import pydicom
import rasterio
import rasterio.shutil
import tifffile
import zarr
from astropy.io import fits
from liffile import imread as read_lif
from PIL import Image
from skimage import data

from segcore.io.images import open_image, read_raster
from segcore.io.sources import ImageSource

SIZES = (512, 2560)
SCENE_SIZE = 6144
WINDOW_SIZE = 2048
HALO = 128
DOWNSAMPLING = 16
GEOREFERENCE = {
    "crs": "EPSG:32633",
    "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000),
}


def time_call(call: Callable[[], Any]) -> float:
    """Return the minimum CPU seconds of up to five runs of `call`, stopping after 0.3 s."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.3:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def create_tissue_image(size: int) -> np.ndarray:
    return np.tile(data.immunohistochemistry(), (size // 512, size // 512, 1))


def to_12_bit_grey(rgb: np.ndarray) -> np.ndarray:
    return rgb[..., 1] * np.uint16(16)


def write_gdal(path: Path, planes: np.ndarray, **profile: Any) -> None:
    dimensions = dict(zip(("count", "height", "width"), planes.shape, strict=True))
    with rasterio.open(
        path, "w", dtype=planes.dtype, **dimensions, **GEOREFERENCE, **profile
    ) as file:
        file.write(planes)


def write_vrt(path: Path, rgb: np.ndarray) -> None:
    write_gdal(
        path.with_suffix(".member.tif"), to_12_bit_grey(rgb)[None], compress="zstd", tiled=True
    )
    rasterio.shutil.copy(path.with_suffix(".member.tif"), path, driver="VRT")


def write_zarr(path: Path, rgb: np.ndarray) -> None:
    group = zarr.open_group(path, mode="w")
    group.create_array("0", data=to_12_bit_grey(rgb), chunks=(512, 512))
    group.attrs["multiscales"] = [{"axes": ["y", "x"], "datasets": [{"path": "0"}]}]


def write_czi(path: Path, rgb: np.ndarray) -> None:
    writers = run_path(str(Path(__file__).parents[1] / "tests/helpers/instrument_files.py"))
    writers["write_czi"](path, [(to_12_bit_grey(rgb), {})])


def write_dicom(path: Path, rgb: np.ndarray) -> None:
    tags = pydicom.Dataset()
    tags.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    tags.set_pixel_data(to_12_bit_grey(rgb), "MONOCHROME2", 16)
    tags.save_as(path, enforce_file_format=True)


def write_pillow(path: Path, rgb: np.ndarray) -> None:
    image = Image.fromarray(rgb)
    (image.convert("L") if path.suffix == ".gif" else image).save(
        path, speed=10, method=0, compress_level=1
    )


def read_with_gdal(path: Path) -> np.ndarray:
    with rasterio.Env(GDAL_NUM_THREADS="1"), rasterio.open(path) as file:
        return file.read()


def read_with_opencv(path: Path) -> np.ndarray:
    return cv2.imread(path, cv2.IMREAD_UNCHANGED)


def read_with_pillow(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path))


# By file name: a writer, and the library call that reads the file.
FORMATS: dict[str, tuple[Callable[[Path, np.ndarray], Any], Callable[[Path], Any]]] = {
    "a.jpg": (write_pillow, read_with_opencv),
    "a.png": (write_pillow, read_with_opencv),
    "a.bmp": (write_pillow, read_with_opencv),
    "a.webp": (write_pillow, read_with_opencv),
    "lzw.tif": (
        lambda path, rgb: Image.fromarray(to_12_bit_grey(rgb)).save(path, compression="tiff_lzw"),
        read_with_opencv,
    ),
    "plain.tif": (lambda path, rgb: tifffile.imwrite(path, to_12_bit_grey(rgb)), tifffile.imread),
    "jpeg.svs": (
        lambda path, rgb: tifffile.imwrite(path, rgb, tile=(256, 256), compression="jpeg"),
        lambda path: tifffile.imread(path, maxworkers=1),
    ),
    "a.jp2": (
        lambda path, rgb: write_gdal(path, to_12_bit_grey(rgb)[None], driver="JP2OpenJPEG"),
        read_with_gdal,
    ),
    "a.vrt": (write_vrt, read_with_gdal),
    "a.zarr": (write_zarr, lambda path: zarr.open_array(path / "0", mode="r")[:]),
    "a.czi": (write_czi, czifile.imread),
    "a.mrc": (lambda path, rgb: mrcfile.write(path, to_12_bit_grey(rgb)), mrcfile.read),
    "a.dcm": (write_dicom, pydicom.pixels.pixel_array),
    "a.fits": (lambda path, rgb: fits.writeto(path, to_12_bit_grey(rgb)), fits.getdata),
    "a.avif": (write_pillow, read_with_pillow),
    "a.gif": (write_pillow, read_with_pillow),
    "a.ppm": (write_pillow, read_with_pillow),
}


def compare_formats(directory: Path, lif: Path | None) -> None:
    """Print the read times of files written to `directory`, and of the file `lif` if given."""
    print("| File | " + " | ".join(f"{size}²: segcore, library (ms)" for size in SIZES) + " |")
    for name, (write, library_reader) in FORMATS.items():
        cells = []
        for size in SIZES:
            path = directory / f"{size}-{name}"
            write(path, create_tissue_image(size))
            segcore_seconds, library_seconds = (
                time_call(partial(read, path)) for read in (read_raster, library_reader)
            )
            cells.append(f"{1e3 * segcore_seconds:.1f}, {1e3 * library_seconds:.1f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if lif:
        segcore_seconds = time_call(lambda: open_image(ImageSource(lif, 1)).read())
        library_seconds = time_call(lambda: read_lif(lif))
        print(f"| {lif.name} | {1e3 * segcore_seconds:.1f}, {1e3 * library_seconds:.1f} | |")


def compare_windows(directory: Path) -> None:
    """Print the time and memory of reading a GeoTIFF, written to `directory` in each layout."""
    planes = np.moveaxis(create_tissue_image(SCENE_SIZE)[..., [0, 1, 2, 1]], 2, 0) * np.uint16(16)
    layouts = {
        "plain strips": {},
        "deflated strips": {"compress": "deflate", "zlevel": 1},
        "COG": {"driver": "COG", "compress": "deflate", "level": 1},
    }
    print(
        "| Layout | rasterio, whole (s) | Windows (s) | Peak (MB) | Downsampled (s) | Peak (MB) |"
    )
    path, starts = directory / "scene.tif", range(0, SCENE_SIZE, WINDOW_SIZE)
    spans = [slice(max(start - HALO, 0), start + WINDOW_SIZE + HALO) for start in starts]

    def read_windows() -> None:
        image = open_image(path)
        for window in product(spans, spans):
            image.read(window)

    for name, profile in layouts.items():
        write_gdal(path, planes, **profile)
        cells = [f"{time_call(lambda: read_with_gdal(path)):.2f}"]
        for call in (read_windows, lambda: open_image(path).read(None, DOWNSAMPLING)):
            cells.append(f"{time_call(call):.2f}")
            tracemalloc.start()
            call()
            cells.append(f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}")
            tracemalloc.stop()
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lif", type=Path, help="a LIF file, since no library writes one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        compare_formats(Path(directory), options.lif)
        compare_windows(Path(directory))
