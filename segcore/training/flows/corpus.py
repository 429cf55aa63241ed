"""The annotated images of the shipped flow network, packed into one small archive."""

from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

import cv2
import numpy as np
import tifffile
from scipy import ndimage

from segcore.training.flows.targets import MAX_WEIGHT, measure_label_diameter


class Source(NamedTuple):
    """How one data set is used."""

    fraction: float  # of the crops from annotated images, before normalisation
    background_weight: int = MAX_WEIGHT  # lower where instances are unlabelled; 0 for void
    max_diameter: float = 48  # pixels; images with larger instances are reduced


IMAGE_SOURCES = {
    "nuclei": Source(17),
    "particles": Source(18, max_diameter=110),
    "histology": Source(10),
    "phase_cells": Source(9, max_diameter=40),
    "aerial_fields": Source(6, 0, 64),
    "axons": Source(1.5),
    "pebbles": Source(1.5, 2),
    "powder": Source(1.5),
    "carbides": Source(1),
    "gravel": Source(1.2),
    "metal_grains": Source(1),
    "ecoli_fluorescence": Source(2),
    "tissue_cells_widefield": Source(1, 1),
    "zebrafish_larvae": Source(1.2),
    "nanoshapes": Source(2, 1),
    "granular_ore": Source(2, 1),
    "mushrooms": Source(2),
    "ice_floes": Source(1.5, 1),
    "fruits_nuts": Source(0.7, 1),
}
VOLUME_SOURCES = {
    "embryo_nuclei": Source(2),
    "organoid_nuclei": Source(3),
    "ovule_cells": Source(3),
    "plant_nuclei": Source(1.5),
}
SOURCES = IMAGE_SOURCES | VOLUME_SOURCES
HELD_OUT_VOLUMES = ("Emb05_t501", "Emb06_t251", "Hoechst_d4_120", "mCherry_d0_16")
TRAINING_ROW_FRACTION = 0.5  # of a set with a single volume; the later rows (Y) are held out


class AnnotatedImage(NamedTuple):
    """One image of the corpus."""

    source: str
    image: np.ndarray  # (H, W, 1 or 3) uint8
    labels: np.ndarray  # (H, W) uint16


def write_corpus(data_directory: Path, path: Path) -> None:
    """Pack the training splits, and sections of the volumes, as JPEG images and PNG labels.

    Args:
        data_directory: Holds `objects/*/{images,truth}/train` and `volumes/*/{images,truth}`.
        path: The ZIP archive to write. Its `hashes.txt` lists each source file's SHA-256.
    """
    hashes = set()
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for index, (file, (source, image, labels)) in enumerate(_read_sources(data_directory)):
            hashes.add(sha256(file.read_bytes()).hexdigest())
            scale = SOURCES[source].max_diameter / measure_label_diameter(labels)
            image, labels = resize_example(image, labels, min(scale, 1))
            encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 92])[1]
            archive.writestr(f"{source}/{index}.jpg", encoded.tobytes())
            encoded = cv2.imencode(".png", labels, [cv2.IMWRITE_PNG_COMPRESSION, 6])[1]
            archive.writestr(f"{source}/{index}.png", encoded.tobytes())
        archive.writestr("hashes.txt", "\n".join(sorted(hashes)))


def read_corpus(path: Path) -> list[AnnotatedImage]:
    """Return the images of the archive at `path`, which `write_corpus` wrote."""
    with ZipFile(path) as archive:

        def decode(name: str) -> np.ndarray:
            encoded = np.frombuffer(archive.read(name), np.uint8)
            return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))

        stems = [name.removesuffix(".jpg") for name in archive.namelist() if name.endswith(".jpg")]
        return [
            AnnotatedImage(s.split("/")[0], np.atleast_3d(decode(f"{s}.jpg")), decode(f"{s}.png"))
            for s in stems
        ]


def read_corpus_hashes(path: Path) -> set[str]:
    """Return the SHA-256 of each source file of the archive at `path`."""
    with ZipFile(path) as archive:
        return set(archive.read("hashes.txt").decode().split())


def resize_example(
    image: np.ndarray, labels: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """Reduce an (H, W, C) image and its (H, W) labels by `scale`, which is at most 1."""
    size = [max(8, round(length * scale)) for length in labels.shape[::-1]]
    image = np.atleast_3d(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    return image, cv2.resize(labels.astype(np.uint16), size, interpolation=cv2.INTER_NEAREST_EXACT)


def stretch_intensities(image: np.ndarray) -> np.ndarray:
    """Return `image` as float32 in [0, 1], spanning its range without its most extreme pixels."""
    low, high = np.percentile(image[::2, ::2], [0.02, 99.98])
    return ((image.astype(np.float32) - low) / max(high - low, 1e-6)).clip(0, 1).astype(np.float32)


def _read_sources(data_directory: Path) -> Iterator[tuple[Path, AnnotatedImage]]:
    for source in IMAGE_SOURCES:
        directory = data_directory / "objects" / source
        for file in sorted((directory / "images/train").iterdir()):
            (label_file,) = (directory / "truth/train").glob(f"{file.stem}.*")
            image = np.atleast_3d(np.asarray(cv2.imread(file, cv2.IMREAD_COLOR_RGB)))
            image = image[..., :1] if (image == image[..., :1]).all() else image
            labels = np.asarray(cv2.imread(label_file, cv2.IMREAD_UNCHANGED))
            if source == "metal_grains":  # their borders are drawn far thicker than they are
                nearest = ndimage.distance_transform_edt(labels == 0, None, False, True)
                labels = labels[tuple(nearest)]
            yield file, AnnotatedImage(source, _quantize(image), labels)
    for source in VOLUME_SOURCES:
        files = sorted((data_directory / "volumes" / source / "images").iterdir())
        for file in (file for file in files if file.stem not in HELD_OUT_VOLUMES):
            for image, labels in _read_sections(file, len(files) == 1):
                yield file, AnnotatedImage(source, image, labels)


def _read_sections(file: Path, is_only_volume: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield XY, XZ and YZ sections with square pixels."""
    with tifffile.TiffFile(file) as tiff:
        volume = tiff.asarray()
        anisotropy = (tiff.imagej_metadata or {})["spacing"] * tiff.pages.first.resolution[0]
    labels = tifffile.imread(file.parents[1] / "truth" / file.name).astype(np.uint16)
    row_count = round(volume.shape[1] * (TRAINING_ROW_FRACTION if is_only_volume else 1))
    volume, labels = _quantize(volume[:, :row_count]), labels[:, :row_count]
    for axis in range(3):
        for index in range(0, volume.shape[axis], 4 if axis else max(1, round(3 / anisotropy))):
            image, section = volume.take(index, axis), np.asarray(labels.take(index, axis))
            size = (image.shape[1], round(image.shape[0] * (anisotropy if axis else 1)))
            if section.any() or index % 3 == 0:
                resized = cv2.resize(section, size, interpolation=cv2.INTER_NEAREST_EXACT)
                section = resized.astype(section.dtype)
                yield cv2.resize(image, size)[..., None], section


def _quantize(image: np.ndarray) -> np.ndarray:
    return (255 * stretch_intensities(image) + 0.5).astype(np.uint8)
