"""Grouping files into images: an image may have several files, and a file several images."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from segcore.core.errors import DataError, UsageError
from segcore.io.band_files import (
    find_sibling_bands,
    find_unselected_bands,
    group_band_files,
    guess_band_tokens,
)
from segcore.io.discovery.file_series import SERIES_GROUPS, group_file_series, skip_thumbnails
from segcore.io.discovery.pairing import pair_files, pair_in_same_directory
from segcore.io.discovery.scanning import Listing, get_stem, get_suffix, scan_directory
from segcore.io.formats import (
    IMAGE_SUFFIXES,
    SCENE_SEPARATOR,
    SCENE_SUFFIXES,
    UNSUPPORTED_FORMATS,
    VECTOR_SUFFIXES,
)
from segcore.store.files import get_stat_signature


def list_images(
    path: Path,
    band_tokens: Sequence[str] | None,
    excluded: Iterable[Path],
    pattern: str | None = None,
    *,
    mosaic: bool = False,
) -> Listing:
    """List the images below a path.

    Args:
        path: A directory, or a single image.
        band_tokens: The filename tokens of the setting `band_files`, if any.
        excluded: Paths to omit.
        pattern: The setting `metadata.pattern`, if any.
        mosaic: Whether to join adjacent georeferenced images.

    Returns:
        The images, sorted by name.
    """
    sibling_names: Iterable[str] = ()
    with suppress(DataError):  # `_group_bands` gives a clearer message
        sibling_names = (
            find_sibling_bands(path, band_tokens).values() if band_tokens and path.is_file() else ()
        )
    images = scan_directory(
        path,
        {*IMAGE_SUFFIXES, *UNSUPPORTED_FORMATS},
        "images",
        excluded,
        sibling_names=sibling_names,
    )
    _group_vrt_members(images)
    _skip_raw_duplicates(images)
    expression = re.compile(pattern or "")
    if pattern:
        skip_thumbnails(images, expression)
    if expression.groupindex.keys() & SERIES_GROUPS:
        if band_tokens:
            raise UsageError(
                "band_files cannot be combined with the groups channel, z and t of "
                "metadata.pattern. Remove it, and capture the bands with (?P<channel>...)."
            )
        group_file_series(images, expression)
    elif band_tokens:
        _group_bands(images, band_tokens)
    elif guessed_tokens := guess_band_tokens(images.stat_signatures):
        images.notes.append(
            "The files look like the bands or channels of images, but each was segmented alone. "
            "To join them, add this setting: "
            f"band_files: [{', '.join(map(_quote_token, guessed_tokens))}]"
        )
    _add_ome_metadata_files(images)
    _split_scenes(images)
    if mosaic:
        from segcore.io.discovery.adjacency import group_mosaics  # loads the readers

        group_mosaics(images, expression)
    images.stat_signatures = dict(sorted(images.stat_signatures.items()))
    return images


def apply_masks(images: Listing, path: Path) -> None:
    """Add each image's mask to its files.

    Args:
        images: The listing, which is modified in place.
        path: One mask for every image, or a directory of masks, paired as ground truth is.
    """
    masks = scan_directory(path, (IMAGE_SUFFIXES | VECTOR_SUFFIXES) - {".vrt", ".zarr"}, "mask")
    if path.is_file():
        pairs = {image: [path.name] for image in images.stat_signatures}
    elif masks.root == images.root:
        pairs, mask_names = pair_in_same_directory(images.stat_signatures, masks, "mask")
        images.stat_signatures = {
            name: signature
            for name, signature in images.stat_signatures.items()
            if name not in mask_names
        }
    else:
        pairs = pair_files(images.stat_signatures, masks, "mask")
    for image, (name, *other_matches) in pairs.items():
        if other_matches:
            raise UsageError(f"mask: {name} and {other_matches[0]} each match {image}. Keep one.")
        files, parts = images.get_files(image), images.parts.get(image, {})
        mask_files = {
            str(masks.root / file): signature for file, signature in masks.get_files(name).items()
        }
        images.composite_files[image], images.parts[image] = (
            files | mask_files,
            parts | {"mask": len(files)},
        )
    # Opening an image that lacks its mask fails, and names the cause.
    for image in images.stat_signatures.keys() - pairs.keys():
        images.parts[image] = images.parts.get(image, {}) | {"mask": None}


def _group_vrt_members(images: Listing) -> None:
    """A VRT's members are part of its cache key, and are not listed as images."""
    member_paths, initial_count = set[str](), len(images.stat_signatures)
    for name in [name for name in images.stat_signatures if get_suffix(name) == ".vrt"]:
        from segcore.io.readers.vrt import list_vrt_members

        members = list_vrt_members(images.root / name)
        member_paths.update(map(str, members))
        images.add_composite(
            name, images.get_files(name) | {str(file): get_stat_signature(file) for file in members}
        )
    for name in list(images.stat_signatures) if member_paths else ():
        if os.path.realpath(images.root / name) in member_paths:
            del images.stat_signatures[name]
    if member_count := initial_count - len(images.stat_signatures):
        images.notes.append(f"Read {member_count} files as members of a VRT, and not on their own.")


def _skip_raw_duplicates(images: Listing) -> None:
    """Skip the unsupported RAW file that a camera saves beside each JPEG, instead of failing."""
    unsupported = [
        name for name in images.stat_signatures if get_suffix(name) in UNSUPPORTED_FORMATS
    ]
    supported_stems = (
        set(map(get_stem, images.stat_signatures.keys() - set(unsupported)))
        if unsupported
        else set()
    )
    for name in unsupported:
        if get_stem(name) in supported_stems:
            del images.stat_signatures[name]
            images.skipped.append(name)


def _group_bands(images: Listing, band_tokens: Sequence[str]) -> None:
    band_sets = group_band_files(images.stat_signatures, band_tokens)
    if not band_sets:
        raise UsageError(
            f"band_files: no file's name in {images.root} holds {' or '.join(band_tokens)}. "
            f"The names there look like '{next(iter(images.stat_signatures))}'."
        )
    complete_frames = {
        frame for frame, files in band_sets.items() if len(files) == len(band_tokens)
    }
    used = {name for frame in complete_frames for name in band_sets[frame].values()}
    if unselected := find_unselected_bands(
        images.stat_signatures.keys() - used, complete_frames, band_tokens[0]
    ):
        images.notes.append(
            f"Left out {len(unselected)} files of other bands, such as {min(unselected)}."
        )
    for name in unselected:
        del images.stat_signatures[name]
    for frame, names in band_sets.items():
        if unselected.isdisjoint(names.values()):
            band_names = [names[token] for token in band_tokens if token in names]
            files = {
                file: signature
                for name in band_names
                for file, signature in images.get_files(name).items()
            }
            file_indices = {name: index for index, name in enumerate(files)}
            for name in band_names:
                del images.stat_signatures[name]
            bands = [[token, file_indices.get(names.get(token, ""))] for token in band_tokens]
            is_name_taken = frame.name in images.stat_signatures
            images.add_composite(band_names[0] if is_name_taken else frame.name, files, bands=bands)


def _add_ome_metadata_files(images: Listing) -> None:
    """Add the companion file of each `BinaryOnly` OME-TIFF to the image's cache key."""
    companions = set[Path]()
    ome_suffixes = tuple(suffix for suffix in SCENE_SUFFIXES if suffix.startswith(".ome."))
    for name in [name for name in images.stat_signatures if name.lower().endswith(ome_suffixes)]:
        from segcore.io.readers.dispatch import wrap_decoder_errors
        from segcore.io.readers.tiff_ome import find_metadata_file

        files = images.get_files(name)
        path = images.root / next(iter(files))
        with suppress(DataError, OSError), wrap_decoder_errors("TIFF", path):  # reported when read
            if (companion := find_metadata_file(path)) and companion.is_file():
                files = files | {str(companion): get_stat_signature(companion)}
                images.add_composite(name, files, **images.parts.get(name, {}))
                companions.add(companion)
    if companions:
        images.skipped[:] = [
            name for name in images.skipped if images.root / name not in companions
        ]


def _split_scenes(images: Listing) -> None:
    for name in [name for name in images.stat_signatures if name.lower().endswith(SCENE_SUFFIXES)]:
        from segcore.io.readers.dispatch import list_scene_names

        files, parts, scenes = images.get_files(name), images.parts.get(name, {}), []
        with suppress(DataError, ImportError, OSError):  # reported when read
            scenes = list_scene_names(images.root / next(iter(files)))
        for scene in scenes:
            images.stat_signatures.pop(name, None)
            images.add_composite(
                name + SCENE_SEPARATOR + scene, files, len(scenes), **parts | {"scene": scene}
            )


def _quote_token(token: str) -> str:
    return token if token.lstrip("_").isalnum() else f"'{token}'"
