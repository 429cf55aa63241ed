"""Rank the methods against the ground truth, and test the difference between the top two."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from segcore.metrics.dataset import choose_ranking_score
from segcore.report.method_results import MethodResults, count_largest_directories

BOOTSTRAP_RESAMPLES = 2000
MAX_BOOTSTRAP_STRATA = 200
# A method scored on a smaller fraction of the images than this cannot rank first.
MIN_SCORED_FRACTION = 0.9
TIE_TOLERANCE = 0.0005  # a difference that three decimals do not show


@dataclass(frozen=True)
class ScoreFormat:
    """How the page presents a score."""

    label: str
    description: str
    decimals: int = 3
    lower_is_better: bool = False


SCORES = {
    "mean_iou": ScoreFormat("Mean IoU", "intersection over union, averaged over the true classes"),
    "f1": ScoreFormat("F1", "of objects matched at an intersection over union above 0.5"),
    "precision": ScoreFormat("Precision", "the fraction of detected objects that match a true one"),
    "recall": ScoreFormat("Recall", "the fraction of true objects that were detected"),
    "count_error": ScoreFormat(
        "Count error", "the relative error of the object count", lower_is_better=True
    ),
    "covering": ScoreFormat("Covering", "each true region's best overlap, weighted by area"),
    "pri": ScoreFormat("PRI", "the probabilistic Rand index"),
    "vi": ScoreFormat("VI", "the variation of information, in bits", 2, lower_is_better=True),
    "boundary_f": ScoreFormat("Boundary F", "of boundary pixels matched one to one"),
    "cs": ScoreFormat("CS", "correctly segmented true regions, in percent", 1),
    "ca": ScoreFormat("CA", "class accuracy, in percent", 1),
    "co": ScoreFormat("CO", "correctly assigned pixels, in percent", 1),
}
# The displayed scores, by ranking score. Cards and sweeps show the first three.
DISPLAYED_SCORES = {
    None: [],
    "mean_iou": ["mean_iou"],
    "f1": ["f1", "precision", "recall", "count_error", "covering", "boundary_f"],
    "covering": ["covering", "pri", "vi", "boundary_f", "cs", "ca", "co"],
}


@dataclass(frozen=True)
class PairedComparison:
    """The top method against the runner-up, on the images that both were scored on."""

    runner_up: str
    pooled_difference: float  # of the dataset scores
    image_count: int
    win_count: int
    loss_count: int
    mean_difference: float  # of the per-image scores
    confidence_interval: tuple[float, float] | None  # 95%; None for a single image

    @property
    def outcome(self) -> Literal["tie", "conflicting", "not_significant", "significant"]:
        """The dataset score weights images by area or object count, so the mean may conflict."""
        if self.pooled_difference < TIE_TOLERANCE and self.mean_difference > -TIE_TOLERANCE:
            return "tie"
        if self.mean_difference < TIE_TOLERANCE:
            return "conflicting"
        if self.confidence_interval and self.confidence_interval[0] > 0:
            return "significant"
        return "not_significant"


@dataclass(frozen=True)
class DirectoryScores:
    """The mean per-image scores in one subdirectory."""

    name: str
    image_count: int
    means: pd.Series  # by method name, in rank order


def choose_score(scores: pd.DataFrame) -> str | None:
    """Choose the score that ranks the methods.

    Mean IoU takes precedence, because classes use an oversegmentation whose region scores are
    uninformative.

    Args:
        scores: The content of scores.csv.

    Returns:
        A key of `DISPLAYED_SCORES`; None without ground truth.
    """
    if "mean_iou" in scores and scores["mean_iou"].count():
        return "mean_iou"
    return choose_ranking_score(scores.to_dict("records"))


def rank_methods(scores: pd.DataFrame, score_name: str | None) -> pd.DataFrame:
    """Sort the methods from best to worst, with those scored on too few images last.

    Args:
        scores: The content of scores.csv.
        score_name: The ranking score. If None, `scores` is returned unchanged.

    Returns:
        The sorted rows, with a boolean column `is_comparable`.
    """
    if not score_name:
        return scores
    is_comparable = scores["scored"] >= MIN_SCORED_FRACTION * scores["scored"].max()
    scores = scores.assign(is_comparable=is_comparable)
    return scores.sort_values(["is_comparable", score_name], ascending=False)


def find_best_scores(ranked: pd.DataFrame, score_names: list[str]) -> dict[str, float]:
    """Return the best value of each score that at least two comparable methods have.

    Args:
        ranked: The result of `rank_methods`.
        score_names: Keys of `SCORES`.
    """
    comparable = ranked[ranked["is_comparable"]]
    return {
        name: comparable[name].min() if SCORES[name].lower_is_better else comparable[name].max()
        for name in score_names
        if comparable[name].count() > 1
    }


def compare_top_methods(
    ranked: pd.DataFrame, score_name: str, methods: Sequence[MethodResults]
) -> PairedComparison | None:
    """Compare the top two methods image by image.

    Args:
        ranked: The result of `rank_methods`.
        score_name: The ranking score.
        methods: The methods' results, in rank order.

    Returns:
        The comparison, or None unless two comparable methods have a scored image in common.
    """
    if len(methods) < 2 or ranked["is_comparable"].sum() < 2:
        return None
    first, second = methods[:2]
    differences = (first.rows[score_name] - second.rows[score_name]).dropna().to_numpy(float)
    if not len(differences):
        return None
    dataset_scores = ranked.set_index("method")[score_name]
    interval = compute_bootstrap_interval(differences) if len(differences) > 1 else None
    return PairedComparison(
        runner_up=second.name,
        pooled_difference=dataset_scores[first.name] - dataset_scores[second.name],
        image_count=len(differences),
        win_count=int((differences > 0).sum()),
        loss_count=int((differences < 0).sum()),
        mean_difference=float(differences.mean()),
        confidence_interval=interval,
    )


def compute_bootstrap_interval(values: np.ndarray) -> tuple[float, float]:
    """Compute the 95% percentile bootstrap interval of the mean.

    Sorted values are grouped into at most `MAX_BOOTSTRAP_STRATA` strata, each resampled as its
    mean, so that the cost of resampling is bounded.

    Args:
        values: The sample, of shape (count,).

    Returns:
        The lower and upper bound.
    """
    strata = np.array_split(np.sort(values), min(len(values), MAX_BOOTSTRAP_STRATA))
    probabilities = [len(stratum) / len(values) for stratum in strata]
    draws = np.random.default_rng(0).multinomial(len(values), probabilities, BOOTSTRAP_RESAMPLES)
    means = (draws * [stratum.mean() for stratum in strata]).sum(axis=1) / len(values)
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def average_by_directory(
    methods: Sequence[MethodResults], score_name: str
) -> list[DirectoryScores]:
    """Average each method's per-image score in the largest subdirectories.

    Args:
        methods: The methods' results. Directories are counted by the first one's scored images.
        score_name: A column of per_image.csv.
    """
    scored_rows = methods[0].rows.dropna(subset=score_name)
    means = pd.DataFrame(
        {
            method.name: method.rows.groupby("directory", observed=False)[score_name].mean()
            for method in methods
        }
    )
    return [
        DirectoryScores(name, image_count, means.loc[name])
        for name, image_count in count_largest_directories(scored_rows["directory"]).items()
    ]
