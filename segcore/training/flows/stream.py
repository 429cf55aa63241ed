"""An endless stream of batches, from the corpus and from images that workers keep generating."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from segcore.training.flows.augmentation import BatchRandom
from segcore.training.flows.corpus import SOURCES, AnnotatedImage, read_corpus, resize_example
from segcore.training.flows.generated import (
    SIZE,
    compute_diameter_density,
    generate_negative_record,
    generate_record,
)
from segcore.training.flows.sampling import RecordPool
from segcore.training.flows.targets import MAX_WEIGHT, build_record, measure_label_diameter

_CHUNK_SIZE = 16  # generated images in one task
_INITIAL_CHUNKS, _PENDING_CHUNKS = 24, 32
_BATCHES_PER_DRAW = 4  # sampled together, to launch fewer kernels
_MAX_ZOOM_STEPS = 3  # half octaves
_MIN_DIAMETER = 6  # pixels


def stream_batches(
    executor: Executor,
    corpus_path: Path,
    device: str,
    *,
    annotated_count: int,
    generated_count: int,
    crop_size: int,
    new_images: int,
    capacity: int,
    emphasis: Mapping[str, float],
    negative_fraction: float,
    seed: int,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield batches as `RecordPool.sample_batch` returns them.

    Args:
        executor: Worker processes that build the records.
        corpus_path: The archive from `write_corpus`.
        device: Where the records are kept and the batches are made.
        annotated_count: Crops of corpus images in each batch.
        generated_count: Crops of generated images in each batch.
        crop_size: The edge length of a crop in pixels.
        new_images: How many images are generated for each batch.
        capacity: How many of the latest are kept, at 0.5 MB each; a multiple of 16.
        emphasis: Factors on the sampling weights of some of the corpus's sources.
        negative_fraction: The fraction of generated images that are additional empty fields.
        seed: Seeds the generators and the augmentation.
    """
    count = len(_load_corpus(corpus_path))
    pyramids = executor.map(_build_pyramid, [corpus_path] * count, range(count), chunksize=4)
    pending = deque(
        executor.submit(_generate_chunk, corpus_path, negative_fraction, seed, i)
        for i in range(_PENDING_CHUNKS)
    )
    pixels = torch.zeros((capacity * SIZE**2, 8), dtype=torch.uint8, device=device)
    generated = RecordPool(pixels, torch.zeros((capacity, 5), dtype=torch.float64, device=device))
    annotated = _build_annotated_pool(_load_corpus(corpus_path), list(pyramids), emphasis, device)
    generator = torch.Generator(device).manual_seed(seed)
    chunk_count = 0
    for batch_count in itertools.count(0, _BATCHES_PER_DRAW):
        while chunk_count < _INITIAL_CHUNKS + batch_count * new_images // _CHUNK_SIZE:
            slot = chunk_count * _CHUNK_SIZE % capacity
            records, rows = pending.popleft().result()
            rows[:, 0] += slot * SIZE**2
            _upload(records, generated.pixels[slot * SIZE**2 :])
            _upload(rows, generated.table[slot:])
            pending.append(
                executor.submit(
                    _generate_chunk,
                    corpus_path,
                    negative_fraction,
                    seed,
                    chunk_count + _PENDING_CHUNKS,
                )
            )
            chunk_count += 1
        parts = [
            pool.sample_batch(BatchRandom(generator, _BATCHES_PER_DRAW * crop_count, crop_size))
            for pool, crop_count in ((annotated, annotated_count), (generated, generated_count))
        ]
        for index in range(_BATCHES_PER_DRAW):
            images, targets = (
                torch.cat([part[i][index::_BATCHES_PER_DRAW] for part in parts]) for i in range(2)
            )
            yield images, targets


def _upload(array: np.ndarray, destination: Tensor) -> None:
    source = torch.from_numpy(array)
    destination[: len(array)].copy_(source.pin_memory() if destination.is_cuda else source, True)


@cache
def _load_corpus(path: Path) -> list[AnnotatedImage]:
    cv2.setNumThreads(1)
    return read_corpus(path)


def _generate_chunk(
    corpus_path: Path, negative_fraction: float, seed: int, index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels and table rows of `_CHUNK_SIZE` records in slots of equal size."""
    rng = np.random.default_rng([seed, index])
    pixels, rows = np.zeros((_CHUNK_SIZE, SIZE**2, 8), np.uint8), []
    for slot in range(_CHUNK_SIZE):
        is_negative = negative_fraction > 0 and rng.random() < negative_fraction
        generate = generate_negative_record if is_negative else generate_record
        record, zoom = generate(rng, _load_corpus(corpus_path))
        pixels[slot, : record[..., 0].size] = record.reshape(-1, 8)
        rows.append((slot * SIZE**2, *record.shape[:2], zoom, 1))
    return pixels.reshape(-1, 8), np.array(rows, float)


def _build_pyramid(corpus_path: Path, index: int) -> tuple[float, list[np.ndarray]]:
    """Return one corpus image's typical diameter, and its records at scales 1, 1/2, 1/4, ..."""
    source, pixels, labels = _load_corpus(corpus_path)[index]
    diameter, records = measure_label_diameter(labels), []
    for level in range(1 + max(0, int(np.log2(diameter / _MIN_DIAMETER)))):
        image, reduced = resize_example(pixels, labels, 0.5**level)
        is_near = cv2.dilate((reduced > 0).view(np.uint8), np.ones((5, 5), np.uint8)) > 0
        weights = np.where(is_near, MAX_WEIGHT, SOURCES[source].background_weight)
        records.append(build_record(image / np.float32(255), reduced, weights))
    return diameter, records


def _build_annotated_pool(
    corpus: list[AnnotatedImage],
    pyramids: list[tuple[float, list[np.ndarray]]],
    emphasis: Mapping[str, float],
    device: str,
) -> RecordPool:
    """Give each image a table row for each half octave of zoom."""
    importances = [np.sqrt(np.count_nonzero(np.bincount(i.labels.ravel())) + 2) for i in corpus]
    totals: Counter[str] = Counter()
    for image, importance in zip(corpus, importances, strict=True):
        totals[image.source] += importance
    offset, rows, pixels = 0, [], []
    for image, importance, (diameter, records) in zip(corpus, importances, pyramids, strict=True):
        steps = np.arange(-_MAX_ZOOM_STEPS, 2 * len(records))
        density = compute_diameter_density(diameter * 2 ** (-steps / 2))
        weight = SOURCES[image.source].fraction * importance / totals[image.source] / density.sum()
        weight *= emphasis.get(image.source, 1)
        offsets = offset + np.cumsum([0, *(record[..., 0].size for record in records)])
        for step, frequency in zip(steps, density, strict=True):
            level = max(int(step), 0) // 2
            zoom = 2 ** (level - step / 2)
            rows.append((offsets[level], *records[level].shape[:2], zoom, weight * frequency))
        offset = offsets[-1]
        pixels += [torch.from_numpy(record).view(-1, 8).to(device) for record in records]
    return RecordPool(torch.cat(pixels), torch.tensor(np.array(rows, float), device=device))
