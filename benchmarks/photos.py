"""Build datasets of any image count and resolution from a BSDS500 split."""

import math
from collections.abc import Iterator
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.preprocessing.resampling import resize_nearest

# Without noise, an upsampled image is smoother and faster to decode than a real photo.
NOISE_GREY_LEVELS = 7


def read_upsampled_pair(
    image_path: Path, ground_truth_path: Path, megapixels: float
) -> tuple[np.ndarray, np.ndarray]:
    """Resize a photo and its first ground truth to multiples of 8 pixels, as cameras produce.

    Args:
        image_path: A JPEG file.
        ground_truth_path: Its .mat file.
        megapixels: The approximate output size.

    Returns:
        The (height, width, 3) pixels and the (height, width) labels.
    """
    pixels = np.asarray(Image.open(image_path))
    scale = math.sqrt(megapixels * 1e6 / pixels[..., 0].size)
    shape = tuple(round(size * scale / 8) * 8 for size in pixels.shape[:2])
    pixels = cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_CUBIC)
    noise = np.random.default_rng(0).integers(NOISE_GREY_LEVELS, size=pixels.shape, dtype=np.uint8)
    labels = read_ground_truth(ground_truth_path).maps[0]
    return cv2.add(pixels, noise), resize_nearest(labels, shape)


def iter_file_pairs(images: Path, ground_truth: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the paths of each photo and its ground truth, sorted by name.

    Args:
        images: A directory of .jpg files.
        ground_truth: A directory of .mat files.
    """
    return ((path, ground_truth / f"{path.stem}.mat") for path in sorted(images.glob("*.jpg")))


def write_dataset(
    images: Path, ground_truth: Path, output_directory: Path, count: int, megapixels: float
) -> None:
    """Write a dataset, repeating the photos as needed.

    Args:
        images: A directory of .jpg files.
        ground_truth: A directory of .mat files.
        output_directory: Receives the subdirectories `images` and `truth`.
        count: The number of images to write.
        megapixels: The size of each. Below 0.2, the files are copied without resizing.
    """
    for name in ("images", "truth"):
        (output_directory / name).mkdir(parents=True)
    files = (_encode_pair(*pair, megapixels) for pair in iter_file_pairs(images, ground_truth))
    for index, (jpeg, labels_file, suffix) in enumerate(islice(cycle(files), count)):
        # Trailing bytes give each repeated photo its own cache key.
        (output_directory / f"images/{index}.jpg").write_bytes(jpeg + b"%d" % index)
        (output_directory / f"truth/{index}{suffix}").write_bytes(labels_file)


def _encode_pair(
    image_path: Path, ground_truth_path: Path, megapixels: float
) -> tuple[bytes, bytes, str]:
    """Return the content of the image and ground truth files, and the latter's suffix."""
    if megapixels < 0.2:
        return image_path.read_bytes(), ground_truth_path.read_bytes(), ".mat"
    pixels, labels = read_upsampled_pair(image_path, ground_truth_path, megapixels)
    jpeg, png = BytesIO(), BytesIO()
    Image.fromarray(pixels).save(jpeg, "JPEG", quality=92)
    Image.fromarray(labels.astype(np.uint8)).save(png, "PNG", compress_level=1)
    return jpeg.getvalue(), png.getvalue(), ".png"
