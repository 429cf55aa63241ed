"""Grouping the channel, Z and time files of one image by `metadata.pattern`."""

import re
from collections.abc import Iterable
from itertools import pairwise, product

from segcore.core.errors import UsageError
from segcore.core.limits import MAX_PLANES
from segcore.io.discovery.scanning import Listing

SERIES_GROUPS = ("t", "z", "channel")  # the groups of the pattern that assemble files
MOSAIC_NAME_SUFFIX = "_mosaic"  # follows the stem of the first member
_THUMBNAIL = re.compile(r"_thumb(?:[0-9A-F-]{36})?\.tiff?$", re.IGNORECASE)  # of ImageXpress
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")

type Series = dict[tuple[str, ...], str]  # file names, by their values of the series groups


def list_pattern_columns(pattern: re.Pattern[str]) -> list[str]:
    """Return the named groups of `pattern` that become columns."""
    return [name for name in pattern.groupindex if name not in SERIES_GROUPS]


def match_image_name(
    pattern: re.Pattern[str], image: str, files: Iterable[str]
) -> re.Match[str] | None:
    """Search for `pattern` in the name `image` or, failing that, in the first of its `files`."""
    return pattern.search(image) or pattern.search(next(iter(files)))


def skip_thumbnails(images: Listing, pattern: re.Pattern[str]) -> None:
    """Skip the ImageXpress thumbnails, which would count as further images of their wells.

    Args:
        images: The listing, which is modified in place.
        pattern: `metadata.pattern`. Files that it does not match stay as they are.
    """
    for name in list(filter(pattern.search, filter(_THUMBNAIL.search, images.stat_signatures))):
        del images.stat_signatures[name]
        images.skipped.append(name)


def group_file_series(images: Listing, pattern: re.Pattern[str]) -> None:
    """Join the files that differ only in `SERIES_GROUPS`, under the name of the first.

    Args:
        images: The listing, which is modified in place.
        pattern: `metadata.pattern`. Files that it does not match stay as they are.

    Raises:
        UsageError: Two files of one image have the same channel and plane.
    """
    groups = [name for name in SERIES_GROUPS if name in pattern.groupindex]
    matches = {name: match for name in images.stat_signatures if (match := pattern.search(name))}
    all_series = _split_into_series(matches, groups)
    all_values = [
        _sort_naturally(match[group] or "" for match in matches.values()) for group in groups
    ]
    for series in all_series:
        axes = {}
        for axis_index, (group, values) in enumerate(zip(groups, all_values, strict=True)):
            # Stacks may differ in length, but every image needs every channel, and no gaps.
            own_values = _sort_naturally(position[axis_index] for position in series)
            span = slice(values.index(own_values[0]), values.index(own_values[-1]) + 1)
            axes[group] = values if group == "channel" else values[span]
        if "z" in axes:  # time points may be irregular, but a volume has one `z_step`
            axes["z"] = _insert_first_gap(axes["z"])
        _add_series(images, series, axes)


def _split_into_series(matches: dict[str, re.Match[str]], groups: list[str]) -> list[Series]:
    """Group by the other columns and, if files then collide, by directory or by the whole path."""
    collision = None
    for scope in "columns", "directory", "path":
        by_key: dict[tuple[str | None, ...], Series] = {}
        for name, match in matches.items():
            remainder = name if scope != "columns" else ""
            for start, stop in sorted(map(match.span, groups), reverse=True):
                remainder = remainder[:start] + remainder[stop:]
            remainder = remainder.rpartition("/")[0] if scope == "directory" else remainder
            columns = (value for group, value in match.groupdict().items() if group not in groups)
            series = by_key.setdefault((remainder, *columns), {})
            other_name = series.setdefault(tuple(match[group] or "" for group in groups), name)
            if other_name != name:
                collision = other_name, name
                break
        else:
            positions = {position for series in by_key.values() for position in series}
            if not collision or len(by_key) < len(matches) or len(positions) == 1:
                return list(by_key.values())
    assert collision
    raise UsageError(
        f"metadata.pattern gives {collision[0]} and {collision[1]} the same values. "
        "Add a group that distinguishes them, such as (?P<site>\\d+)."
    )


def _add_series(images: Listing, series: Series, axes: dict[str, list[str]]) -> None:
    names: list[str | None] = []
    for position in product(*axes.values()):
        if len(names) > len(series) + MAX_PLANES:
            raise UsageError(
                f"metadata.pattern: the values of {' and '.join(axes)} in files such as "
                f"{next(iter(series.values()))} do not form a grid."
            )
        names.append(series.get(position))
    present = list(filter(None, names))
    files = {file: item for name in present for file, item in images.get_files(name).items()}
    file_indices: dict[str | None, int] = {name: index for index, name in enumerate(files)}
    for name in present:
        del images.stat_signatures[name]
    images.add_composite(
        present[0],
        files,
        series_axes=list(map(list, axes.items())),
        series_files=[file_indices.get(name) for name in names],
    )


def _insert_first_gap(values: list[str]) -> list[str]:
    """Insert the first value that sorted integers with a regular step lack: 1, 2, 4 lacks 3."""
    if all(map(str.isdecimal, values)):
        steps = [int(second) - int(first) for first, second in pairwise(values)]
        min_step = min(steps, default=0)
        if min_step and not any(step % min_step for step in steps):
            for index, step in enumerate(steps, start=1):
                if step > min_step:
                    missing_value = str(int(values[index - 1]) + min_step)
                    return [*values[:index], missing_value, *values[index:]]
    return values


def _sort_naturally(values: Iterable[str]) -> list[str]:
    """Return the distinct values in numeric order: -2, -1, 0.25, 0.5; or z2, z10."""
    distinct_values = sorted(set(values))
    if all(map(_NUMBER.fullmatch, distinct_values)):
        return sorted(distinct_values, key=float)
    return sorted(distinct_values, key=lambda text: re.sub(r"\d+", lambda m: m[0].zfill(30), text))
