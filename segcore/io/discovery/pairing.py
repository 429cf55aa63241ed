"""Pairing images by name with their ground truth, masks, annotations and imported labels."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from segcore.core.errors import DataError, UsageError
from segcore.io.discovery.scanning import Listing, get_stem, get_suffix
from segcore.io.formats import VECTOR_SUFFIXES

GROUND_TRUTH_TOKENS = (
    "(?:cp_)?masks?|labels?|lbl|seg(?:mentations?)?|gt|(?:ground_?)?truth|annotations?|instances?"
    "|rois?|roiset"
)
IMAGE_TOKENS = "img|image|raw"
LAYER_SUFFIXES = (".gpkg", ".shp")  # one such file may cover many images
ANNOTATION_KEYS = (b'"shapes"', b'"coordinates"', b'"annotations"')

type Pairs = dict[str, list[str]]  # the matching files, by image name


def pair_files(
    images: Iterable[str], listing: Listing, setting: str, band_files: Mapping[str, list[str]] = {}
) -> Pairs:
    """Match files to images.

    A file matches if it has the image's relative path without the suffix, optionally with a token
    such as `_mask`. `cat.jpg.tif`, as segcore names its labels, matches `cat.jpg` and has priority.

    Args:
        images: The image names.
        listing: The candidate files.
        setting: The name of the setting that gave them, for error messages.
        band_files: The band files of each image that has any. If nothing matches such an image's
            name, theirs are tried: Cellpose names a mask after the file that it was given.

    Returns:
        The files of each image that has any. The caller reports more than one as ambiguous.

    Raises:
        UsageError: If no file matches any image.
    """
    images = list(images)
    pairs = _pair_by_name(images, listing) if images else {}
    pairs = _pair_by_band_file(images, listing, band_files) | pairs
    paired = {name for names in pairs.values() for name in names}
    unpaired = [name for name in listing.stat_signatures if name not in paired]
    for image, name in _iter_coco_pairs(images, unpaired, listing):
        pairs.setdefault(image, []).append(name)
    if not pairs and len(unpaired) == 1:
        is_vector_file = get_suffix(unpaired[0]) in VECTOR_SUFFIXES
        if is_vector_file and (len(images) == 1 or is_map_layer(unpaired[0], listing)):
            pairs = dict.fromkeys(images, unpaired)
    if not pairs:
        _reject_unsupported_json(unpaired, listing, setting)
        raise UsageError(
            f"{setting}: no file in {listing.root} matches an image. They are paired by relative "
            f"path less suffix: '{images[0]}' needs a file such as '{get_stem(images[0])}.png' or "
            f"'{get_stem(images[0])}_mask.png', but the names there look like "
            f"'{next(iter(listing.stat_signatures))}'."
        )
    return pairs


def prefer_label_images(names: list[str]) -> list[str]:
    """Drop the ROIs and the pickled `_seg.npy` that Cellpose writes beside an image's masks.

    Args:
        names: The files that match one image.
    """
    label_images = [
        name
        for name in names
        if get_suffix(name) not in VECTOR_SUFFIXES and not name.endswith("_seg.npy")
    ]
    return label_images or names


def find_mask_files(names: Iterable[str]) -> set[str]:
    """Return the `names` that annotate another, as `a_mask.png` does `a.png` or `a_img.png`."""
    names = list(names)
    if not re.search(GROUND_TRUTH_TOKENS, "\n".join(names).lower()):  # a fast path
        return set()
    stems = {get_stem(name) for name in names}
    image_keys = {*names, *stems, *(_strip_token(IMAGE_TOKENS, stem) for stem in stems)} - {None}
    return {
        name for name in names if _strip_token(GROUND_TRUTH_TOKENS, get_stem(name)) in image_keys
    }


def describe_mask_files(images: Iterable[str]) -> list[str]:
    """Return a note if one of `images` is named like ground truth, for a run that has none."""
    return [
        f"{mask} was segmented as an image. If such files are ground truth, set ground_truth to "
        "the images directory: they then score their images, and are not segmented."
        for mask in sorted(find_mask_files(images))[:1]
    ]


def pair_in_same_directory(
    images: Iterable[str], listing: Listing, setting: str, band_files: Mapping[str, list[str]] = {}
) -> tuple[Pairs, set[str]]:
    """Match files to images when one directory contains both.

    Args:
        images: The image names, which may include files to be paired.
        listing: The candidate files.
        setting: The name of the setting that gave them, for error messages.
        band_files: As in `pair_files`.

    Returns:
        The pairs, and the names that are not images.
    """
    images = list(images)
    masks = find_mask_files(images)
    others = [image for image in images if image not in masks]
    matches = pair_files(others, listing, setting, band_files)
    pairs = {
        image: [name for name in names if name not in (image, *band_files.get(image, ()))]
        for image, names in matches.items()
    }
    for image, names in pairs.items():
        if mutual_match := next((name for name in names if image in pairs.get(name, ())), None):
            raise UsageError(
                f"{setting}: {image} and {mutual_match} could each be the other's ground truth. "
                f"Name it like '{get_stem(image)}_mask{get_suffix(mutual_match)}', or move it to "
                "a separate directory."
            )
    paired = {name for names in pairs.values() for name in names}
    return {image: names for image, names in pairs.items() if names}, masks | paired


def _pair_by_name(images: list[str], listing: Listing) -> Pairs:
    image_keys = {*images, *map(get_stem, images)}
    by_stem: Pairs = {}
    by_stripped_stem: Pairs = {}
    for name in listing.stat_signatures:
        by_stem.setdefault(get_stem(name), []).append(name)
        stripped = (
            None
            if get_stem(name) in image_keys
            else _strip_token(GROUND_TRUTH_TOKENS, get_stem(name))
        )
        if stripped:
            by_stripped_stem.setdefault(stripped, []).append(name)
    pairs = {}
    for image in images:
        stem = get_stem(image)
        names = (
            by_stem.get(image)
            or by_stripped_stem.get(image)
            or by_stem.get(stem, []) + by_stripped_stem.get(stem, [])
        )
        stripped = _strip_token(f"{IMAGE_TOKENS}|{GROUND_TRUTH_TOKENS}", stem)
        if names in ([], [image]) and stripped and stripped not in image_keys:
            names = by_stem.get(stripped, []) + by_stripped_stem.get(stripped, [])
        if names := [name for name in names if not _is_unrelated_json(name, listing)]:
            pairs[image] = names
    return pairs


def _pair_by_band_file(
    images: list[str], listing: Listing, band_files: Mapping[str, list[str]]
) -> Pairs:
    owners = {file: image for image in images for file in band_files.get(image, ())}
    pairs: Pairs = {}
    for file, names in _pair_by_name(list(owners), listing).items() if owners else ():
        pairs.setdefault(owners[file], []).extend(names)
    return pairs


def _strip_token(tokens: str, path: str) -> str | None:
    """Remove the token from `a_mask`, `mask_a` or `mask01`. Return None if there is none."""
    directory, slash, name = path.rpartition("/")
    pattern = rf"(.+?)[-_. ](?:{tokens})|(?:{tokens})(?:[-_. ]|(?=\d))(.+)"
    matches = re.fullmatch(pattern, name, re.IGNORECASE)
    return matches and directory + slash + (matches[1] or matches[2])


def is_map_layer(name: str, listing: Listing) -> bool:
    """Check whether a file holds shapes in map coordinates, so that it may cover many images.

    Args:
        name: The file's path below the root of `listing`.
        listing: The files that it is among.
    """
    if get_suffix(name) not in VECTOR_SUFFIXES:
        return False
    if get_suffix(name) in LAYER_SUFFIXES:
        return True
    import shapely

    from segcore.io.annotations.files import read_shapes

    with suppress(DataError, OSError):
        shapes = read_shapes(listing.root / name)
        if shapes.space == "unknown" and len(shapes.geometries):  # GeoJSON's default is WGS84
            return bool((abs(shapely.total_bounds(shapes.geometries)) <= (180, 90, 180, 90)).all())
        return shapes.space == "map"
    return False


def _is_unrelated_json(name: str, listing: Listing) -> bool:
    """Cameras and downloaders write metadata as JSON beside each image."""
    if get_suffix(name) != ".json":
        return False
    try:
        content = (listing.root / name).read_bytes()
    except OSError:  # reported as a failure of its image
        return False
    return not any(key in content for key in ANNOTATION_KEYS)


def _reject_unsupported_json(names: list[str], listing: Listing, setting: str) -> None:
    """Raise `UsageError` if a file is in a recognised annotation format that is not read."""
    # A dangling or looping link lists no image.
    for name in (
        file for file in names if get_suffix(file) == ".json" and (listing.root / file).is_file()
    ):
        from segcore.io.annotations.files import explain_unsupported_format

        if reason := explain_unsupported_format(listing.root / name):
            raise UsageError(f"{setting}: {name}: {reason}")


def _iter_coco_pairs(
    images: list[str], names: list[str], listing: Listing
) -> Iterable[tuple[str, str]]:
    """Yield (image, COCO file). A file in a subdirectory with images applies to those only."""
    # A dangling or looping link lists no image.
    for name in (
        file for file in names if get_suffix(file) == ".json" and (listing.root / file).is_file()
    ):
        from segcore.io.annotations.files import find_listed_images

        if listed := find_listed_images(listing.root / name, map(get_stem, images)):
            directory = "".join(name.rpartition("/")[:2])
            candidates = [image for image in images if image.startswith(directory)] or images
            yield from ((image, name) for image in candidates if get_stem(image) in listed)
