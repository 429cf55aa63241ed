"""Grouping the band files of one image by the filename tokens of `band_files`."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from segcore.core.errors import DataError

_SEPARATORS = "-_. "
_LETTER = r"[^\W\d_]"
_COMMON_TOKEN = re.compile(
    r"(?:[-_. ][bcdw]|(?:^|[-_. ])(?:band|channel|ch)[-_]?|^b(?=\d\d|8a))(?:8a|\d\d?)(?!\d)"
    r"|(?:^|[-_. ])(?:dapi|hoechst|[cgry]fp|fitc|tritc|cy[357]|mcherry"
    r"|red|green|blue|nir|vv|vh|hh|hv)(?![a-z])",
    re.IGNORECASE,
)


class NameTemplate(NamedTuple):
    """The text before and after the token, which the band files of one image share."""

    prefix: str
    suffix: str

    @property
    def name(self) -> str:
        """The name of the combined image: a band file's relative path without its token."""
        directory, slash, stem_start = self.prefix.rpartition("/")
        stem_end, _, extension = self.suffix.rpartition(".")
        if not stem_end or stem_end[0] in _SEPARATORS:
            stem_start = stem_start.rstrip(_SEPARATORS)
        stem = (stem_start + stem_end).strip(_SEPARATORS) or "bands"
        return f"{directory}{slash}{stem}.{extension}"


def group_band_files(
    names: Iterable[str], tokens: Sequence[str]
) -> dict[NameTemplate, dict[str, str]]:
    """Group files whose names differ only in a token.

    A token does not match inside a longer word or number. Among several matches in one name, the
    one that puts it in the largest group wins, then the longest, then the last.

    Args:
        names: Relative paths with forward slashes.
        tokens: The `band_files` setting; letter case is ignored.

    Returns:
        For each group, complete or not, its file names by token.
    """
    patterns = {token: _compile_token_pattern(token) for token in tokens}
    matches = {
        name: [
            (NameTemplate(name[: match.start()], name[match.end() :]), token)
            for token, pattern in patterns.items()
            for match in pattern.finditer(name, name.rfind("/") + 1, name.rfind("."))
        ]
        for name in names
    }
    group_sizes = Counter(template for template, _ in {*chain.from_iterable(matches.values())})
    groups: dict[NameTemplate, dict[str, str]] = {}
    for name, candidates in matches.items():
        ranked = [
            (group_sizes[template], len(token), len(template.prefix), template, token)
            for template, token in candidates
            # `_r1` is a replicate unless there is a `_g1`, as `_DAPI01` has its `_GFP01`.
            if group_sizes[template] > 1
            or not (token[-1].isalpha() and template.suffix[0].isdigit())
        ]
        if ranked:
            *_, template, token = max(ranked)
            groups.setdefault(template, {})[token] = name
    return groups


def _compile_token_pattern(token: str) -> re.Pattern[str]:
    """Match `token` where no letter or digit continues it, or as a word of a camelCase name."""
    start = end = ""
    if token[0].isalnum():
        start = r"(?<!\d)" if token[0].isdigit() else rf"(?:(?<!{_LETTER})|(?<=[a-z])(?=[A-Z]))"
    if token[-1].isalnum():
        end = r"(?!\d)" if token[-1].isdigit() else f"(?!{_LETTER})"
    return re.compile(f"{start}(?i:{re.escape(token)}){end}")


def find_unselected_bands(
    names: Iterable[str], templates: Collection[NameTemplate], token: str
) -> set[str]:
    """Find the band files whose tokens `band_files` does not list.

    Args:
        names: Relative paths with forward slashes.
        templates: The templates of the groups that were match.
        token: One of the listed tokens.

    Returns:
        The names that match a template with a token of the same form as `token`.
    """
    # Beside a one-letter token such as `_r`, `_nir` is a band but `_rep1` is not.
    word = r"[^\W_]{1,3}" if sum(map(str.isalnum, token)) == 1 else r"[^\W_]+"
    token_pattern = re.compile(word.join(map(re.escape, re.split(r"[^\W_]+", token))))
    lengths = {(len(template.prefix), len(template.suffix)) for template in templates}
    return {
        name
        for name in names
        for prefix_length, suffix_length in lengths
        if (name[:prefix_length], name[-suffix_length:]) in templates
        and token_pattern.fullmatch(name[prefix_length:-suffix_length])
    }


def find_sibling_bands(path: Path, tokens: Sequence[str]) -> dict[str, str]:
    """Find the band files of one image in their directory.

    Args:
        path: One of the files, or the name of the combined image.
        tokens: The `band_files` setting.

    Returns:
        The file names by token.
    """
    names = sorted(sibling.name for sibling in path.parent.iterdir())
    for template, files in group_band_files(names, tokens).items():
        if path.name in (*files.values(), template.name):
            return files
    raise DataError(f"{path.name} is not a file whose name holds one of `band_files`")


def guess_band_tokens(names: Collection[str]) -> list[str]:
    """Infer a `band_files` setting from common tokens such as `_B04` and `_DAPI`.

    Args:
        names: Relative paths with forward slashes.

    Returns:
        The tokens, if more than half of the files form groups that have exactly these; else [].
    """
    groups: dict[NameTemplate, list[str]] = {}
    for name in names:
        start, end = name.rfind("/") + 1, name.rfind(".")
        for match in _COMMON_TOKEN.finditer(name[start:end]):
            template = NameTemplate(name[: start + match.start()], name[start + match.end() :])
            groups.setdefault(template, []).append(match[0])
    # A plate's wells are named like bands too, but each of its rows has another letter.
    counts = Counter(
        tuple(sorted(tokens)) for tokens in groups.values() if _are_band_tokens(tokens)
    )
    tokens = max(counts, key=lambda group: len(group) * counts[group], default=())
    return list(tokens) if 2 * len(tokens) * counts[tokens] > len(names) else []


def _are_band_tokens(tokens: list[str]) -> bool:
    """Return whether there are several tokens that are not numbered with different letters."""
    letters = {re.split(r"\d", token)[0] for token in tokens if re.search(r"\d", token)}
    return len(tokens) > 1 and (
        len(letters) <= 1 or not all(token[-1].isdigit() for token in tokens)
    )
