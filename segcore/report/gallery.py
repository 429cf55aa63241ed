"""Select the images that get a card, within a budget proportional to the run's CPU time."""

import math
from collections.abc import Iterator
from itertools import chain, zip_longest

import numpy as np
import pandas as pd

from segcore.core.errors import DataError
from segcore.report.blobs import BlobStore
from segcore.report.candidate_options import CandidateOptions
from segcore.report.card import Card, build_card
from segcore.report.method_results import MethodResults
from segcore.report.outliers import Outliers
from segcore.report.panel import PanelBuilder
from segcore.report.views import MAX_PLANES
from segcore.results import Run

MIN_CARDS, MAX_CARDS = 4, 36
MAX_BLOB_BYTES = 3_500_000
INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2

# Costs are estimated, not measured, so that a run always gives the same page.
RUN_TIME_FRACTION = 0.02
BASE_BUDGET_SECONDS = 0.2  # for each of the first two methods: a fraction of their job startup
SECONDS_PER_PANEL = 0.005
SECONDS_PER_PANEL_MEGAPIXEL = 0.015


def build_gallery(
    run: Run,
    methods: list[MethodResults],
    options: dict[str, CandidateOptions],
    score_names: list[str],
    outliers: Outliers,
    blobs: BlobStore,
) -> list[Card]:
    """Build the cards of the images that most need inspection.

    Args:
        run: The finished run.
        methods: The displayed methods. The first one's results select and order the images.
        options: The candidate options, by method name.
        score_names: The displayed scores, starting with the ranking score; empty without
            ground truth.
        outliers: The outliers of the first method.
        blobs: Receives the cards' binary data.

    Returns:
        The cards, by ascending score or, without ground truth, by descending outlier score.
    """
    rows, order = methods[0].rows, outliers.order
    if score_names:
        order = rows.loc[order, score_names[0]].sort_values(kind="stable").index
    # Methods share stages, so the slowest method's time is a lower bound on the run's.
    run_seconds = max(method.rows["seconds"].sum() for method in methods)
    budget_seconds = BASE_BUDGET_SECONDS * min(len(methods), 2) + RUN_TIME_FRACTION * run_seconds
    cards: list[Card] = []
    for attempt, image_index in enumerate(_iter_by_priority(order, outliers.flagged)):
        is_over_budget = budget_seconds <= 0 and len(cards) >= MIN_CARDS
        if is_over_budget or attempt == MAX_CARDS or blobs.byte_count > MAX_BLOB_BYTES:
            break
        results = run.results(rows.at[image_index, "image"])
        rank, reasons = order.get_loc(image_index), outliers.list_reasons(image_index)
        try:
            builders = [
                PanelBuilder(method, image_index, results[method.name], options[method.name])
                for method in methods
                if image_index in method.rows.index
            ]
            card = build_card(builders, score_names, rank, reasons, blobs)
        except DataError, OSError:  # a file has changed since the run read it
            continue
        cards.append(card)
        budget_seconds -= _estimate_seconds(card)
    return sorted(cards, key=lambda card: card.rank)


def _estimate_seconds(card: Card) -> float:
    panel_count = len(card.panels) + (2 if card.ground_truths else 1)
    megapixels = math.prod(card.shape) * min(card.plane_count, MAX_PLANES) / 1e6
    return panel_count * (SECONDS_PER_PANEL + SECONDS_PER_PANEL_MEGAPIXEL * megapixels)


def _iter_by_priority(order: pd.Index, flagged: pd.Index) -> Iterator[int]:
    """Interleave two images of `order`, one of `flagged` and one of an even sample of `order`."""
    fractions = np.arange(min(len(order), MAX_CARDS)) * INVERSE_GOLDEN_RATIO % 1
    even_sample = order[-1 - (fractions * len(order)).astype(int)]
    seen: set[int] = set()
    for index in chain.from_iterable(zip_longest(order[::2], even_sample, flagged, order[1::2])):
        if index is not None and index not in seen:
            seen.add(index)
            yield index
