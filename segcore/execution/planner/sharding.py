"""Partitioning the images into shards. On a cluster, a large image may span several."""

import math
from pathlib import Path

from segcore.config.schema import Settings
from segcore.core.errors import DataError
from segcore.execution.manifests import ShardMembers
from segcore.io.sources import build_source_from_record
from segcore.pipeline.steps import IMAGE, compute_step
from segcore.store.files import sum_file_sizes
from segcore.store.layout import get_shard_index
from segcore.store.records import SourceRecord

_IMAGES_PER_MEGAPIXEL = 25  # the weight of a large image, for `shard_size`
_MAX_OPENED_IMAGES = 200  # with more images, only large files are opened
_MIN_LARGE_FILE_BYTES = 2**25
_MAX_PHOTO_MEGAPIXELS = 52  # a single plane up to this size gets one job, unless it is tiled


def partition_images(
    images: ShardMembers, shard_size: int, large_images: dict[str, float], max_jobs: int
) -> list[ShardMembers]:
    """Hash images into shards.

    Args:
        images: The files of every image.
        shard_size: The approximate maximum number of images in a shard.
        large_images: The megapixels of the large images, for which shards are added.
        max_jobs: The maximum number of shards that large images justify.

    Returns:
        The members of each shard.
    """
    large_shard_count = min(
        math.ceil(sum(large_images.values()) * _IMAGES_PER_MEGAPIXEL / shard_size), max_jobs
    )
    # A power of two, so that the count seldom changes as images are added.
    min_shard_count = max(math.ceil(len(images) / shard_size), large_shard_count, 1)
    shard_count = 2 ** math.ceil(math.log2(min_shard_count))
    shards: list[ShardMembers] = [{} for _ in range(shard_count)]
    for image, files in images.items():
        shards[get_shard_index(image, shard_count)][image] = files
    return shards


def find_large_images(members: ShardMembers, root: Path, settings: Settings) -> dict[str, float]:
    """Find the images whose tiles are worth distributing over several shards.

    Args:
        members: The files of every image.
        root: The images directory.
        settings: The run's settings.

    Returns:
        Their megapixels over all planes, by name. Empty if one shard can process them all.
    """
    large_images, open_step = {}, settings.build_open_step()
    for name, files in members.items():
        signatures = files.matches[IMAGE.name][0]
        if (
            len(members) > _MAX_OPENED_IMAGES
            and sum_file_sizes(signatures.values()) < _MIN_LARGE_FILE_BYTES
        ):
            continue
        record = SourceRecord(signatures, digest="", parts=files.parts)
        try:
            image = compute_step(open_step, {IMAGE: build_source_from_record(root, record)})
        except DataError, OSError:
            continue  # reported by its job
        megapixels = math.prod(image.shape) * image.plane_count / 1e6
        is_tiled = settings.tile_size != "auto" and max(image.shape) > settings.tile_size
        if image.plane_count > 1 or is_tiled or megapixels > _MAX_PHOTO_MEGAPIXELS:
            large_images[name] = megapixels
    equivalent_image_count = sum(large_images.values()) * _IMAGES_PER_MEGAPIXEL
    return large_images if equivalent_image_count > settings.shard_size else {}
