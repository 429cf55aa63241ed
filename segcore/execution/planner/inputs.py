"""Finding a run's images, and pairing each with its ground truth and other inputs."""

import os
from dataclasses import dataclass
from pathlib import Path

from segcore.config.schema import Settings
from segcore.core.errors import UsageError, format_names
from segcore.execution.manifests import ImageFiles, ShardMembers
from segcore.io.discovery.images import apply_masks, list_images
from segcore.io.discovery.pairing import (
    describe_mask_files,
    is_map_layer,
    pair_files,
    pair_in_same_directory,
    prefer_label_images,
)
from segcore.io.discovery.scanning import Listing, scan_directory
from segcore.io.formats import GROUND_TRUTH_SUFFIXES
from segcore.pipeline.pipelines import Pipeline
from segcore.pipeline.steps import EXAMPLES, GROUND_TRUTH, IMAGE
from segcore.store.layout import OutputLayout
from segcore.training.synthetic.demo import MOSAICS, PHOTOS


@dataclass(frozen=True)
class Inputs:
    """The result of scanning a run's input directories."""

    members: ShardMembers  # up to `limit`
    source_directories: dict[str, str]  # by source name
    stat_signatures: dict[str, str]  # of all images, also those beyond `limit`
    notes: list[str]  # about files that the scan skipped
    real_directories: set[str]  # real paths of the directories that directly contain input files


def find_inputs(settings: Settings, pipelines: dict[str, Pipeline], layout: OutputLayout) -> Inputs:
    """Scan the input directories.

    Args:
        settings: The run's settings.
        pipelines: Its pipelines, which name the directories of imported labels.
        layout: The output directory, which holds the demo's images.

    Returns:
        The files of each image.
    """
    listings = _scan_sources(settings, pipelines, layout)
    members = _pair_sources(listings, settings, _list_import_directories(pipelines))
    notes = [note for listing in listings.values() for note in listing.list_notes()]
    notes += _describe_unused_annotations(listings)
    if GROUND_TRUTH.name not in listings:
        notes += describe_mask_files(members)
    source_directories = {source: str(listing.root) for source, listing in listings.items()}
    real_directories = _list_input_directories(listings)
    return Inputs(
        members, source_directories, listings[IMAGE.name].stat_signatures, notes, real_directories
    )


def list_source_paths(settings: Settings, pipelines: dict[str, Pipeline]) -> list[Path]:
    """Return every path that `find_inputs` scans for `settings` and `pipelines`."""
    paths = [settings.images, settings.ground_truth, settings.mask, settings.classes.examples]
    return [*filter(None, paths), *_list_import_directories(pipelines).values()]


def _list_import_directories(pipelines: dict[str, Pipeline]) -> dict[str, Path]:
    return {
        source: Path(directory)
        for pipeline in pipelines.values()
        for source, directory in pipeline.segmentation.import_directories.items()
    }


def _scan_sources(
    settings: Settings, pipelines: dict[str, Pipeline], layout: OutputLayout
) -> dict[str, Listing]:
    """List the images, ground truth, class annotations and imported labels, by source name."""
    source_directories = _list_import_directories(pipelines)
    if settings.classes.examples:
        source_directories[EXAMPLES.name] = settings.classes.examples
    if settings.images:
        if settings.ground_truth:
            source_directories[GROUND_TRUTH.name] = settings.ground_truth
        excluded = [
            *source_directories.values(),
            *filter(None, [settings.mask, settings.metadata.table]),
        ]
        listings = {
            IMAGE.name: list_images(
                settings.images,
                settings.band_files,
                excluded,
                settings.metadata.pattern,
                mosaic=settings.mosaic,
            )
        }
        if settings.mask:
            apply_masks(listings[IMAGE.name], settings.mask)
    elif settings.ground_truth:
        raise UsageError("ground_truth is set but images is not. Name the images directory too.")
    else:  # the demo job has not written its files yet
        listings = {
            IMAGE.name: Listing(layout.demo / "images", dict.fromkeys(PHOTOS | MOSAICS, "0")),
            GROUND_TRUTH.name: Listing(layout.demo / "truth", dict.fromkeys(MOSAICS, "0")),
        }
    for source, path in source_directories.items():
        listings[source] = scan_directory(path, GROUND_TRUTH_SUFFIXES, _get_setting_name(source))
    return listings


def _list_input_directories(listings: dict[str, Listing]) -> set[str]:
    """Return real paths. Masks and a VRT's members are an image's files with absolute paths."""
    composite_files = listings[IMAGE.name].composite_files.values()
    linked_files = {name for files in composite_files for name in files if name.startswith("/")}
    directories = {os.path.realpath(name).rpartition("/")[0] for name in linked_files}
    return directories.union(*(listing.real_directories for listing in listings.values()))


def _pair_sources(
    listings: dict[str, Listing], settings: Settings, import_paths: dict[str, Path]
) -> ShardMembers:
    images = listings[IMAGE.name]
    names, pairs = list(images.stat_signatures), {}
    band_files = {
        name: list(images.get_files(name))
        for name, parts in images.parts.items()
        if "bands" in parts
    }
    # Sources in the images directory come first, since pairing removes their files from `names`.
    for source in sorted(
        listings.keys() - {IMAGE.name}, key=lambda name: listings[name].root != images.root
    ):
        if listings[source].root == images.root:
            pairs[source], masks = pair_in_same_directory(
                names, listings[source], _get_setting_name(source), band_files
            )
            names = [name for name in names if name not in masks]
        else:
            pairs[source] = pair_files(
                names, listings[source], _get_setting_name(source), band_files
            )
        if path := import_paths.get(source):
            if path.is_file() and is_map_layer(path.name, listings[source]):
                pairs[source] = {image: [path.name] for image in names}  # even if named after one
            pairs[source] = {
                image: prefer_label_images(files) for image, files in pairs[source].items()
            }
    members: ShardMembers = {
        name: ImageFiles({IMAGE.name: [images.get_files(name)]}, images.parts.get(name) or None)
        for name in names[: settings.limit]
    }
    for source, paired in pairs.items():
        for image in paired.keys() & members.keys():
            members[image].matches[source] = [
                listings[source].get_files(name) for name in paired[image]
            ]
    if settings.ground_truth and not any(
        GROUND_TRUTH.name in files.matches for files in members.values()
    ):
        raise UsageError(
            f"ground_truth: none of the {len(members)} images of this run has ground truth "
            f"other than itself in {settings.ground_truth}, so nothing would be scored."
        )
    return members


def _describe_unused_annotations(listings: dict[str, Listing]) -> list[str]:
    """Return a note that names the annotation files that match no image, if there are any."""
    images, annotations = listings[IMAGE.name], listings.get(EXAMPLES.name)
    if annotations is None:
        return []
    used = {
        name
        for names in pair_files(
            images.stat_signatures, annotations, _get_setting_name(EXAMPLES.name)
        ).values()
        for name in names
    }
    used |= images.stat_signatures.keys() if annotations.root == images.root else set()
    unused = sorted(annotations.stat_signatures.keys() - used)
    if not unused:
        return []
    listed = format_names(unused, 10)
    return [f"These annotations in {annotations.root} match no image, and were not used: {listed}."]


def _get_setting_name(source: str) -> str:
    return {
        IMAGE.name: "images",
        GROUND_TRUTH.name: "ground_truth",
        EXAMPLES.name: "classes.examples",
    }.get(source, source)
