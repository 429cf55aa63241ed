"""The paper's distances from each candidate to the image and to the ground truth."""

from dataclasses import dataclass

import numpy as np

from segcore.core.candidates import Candidates, Selection, select_lowest
from segcore.methods.redundancy.selection import (
    EIGHT_BIT_LEVELS,
    average_over_channels,
    compute_entropies,
    quantise_region_means,
    scale_to_levels,
)
from segcore.preprocessing.resampling import resize_nearest
from segcore.preprocessing.working_image import WorkingImage


@dataclass(frozen=True)
class Agreement:
    """Entropy-weighted normalised variation of information on 8-bit channels.

    0 means identical and 1 independent. Values are NaN for a constant image, and for a ground truth
    with no labelled pixel.
    """

    to_image: np.ndarray  # (candidates,)
    to_truths: np.ndarray  # (truths, candidates)
    # (truths,) ΔK: the region count of the selected candidate minus that of the candidate nearest
    # the ground truth, divided by the maximum region count.
    delta_k: np.ndarray


def compute_agreement(
    image: WorkingImage, candidates: Candidates, selection: Selection, truths: np.ndarray
) -> Agreement:
    """Evaluate equations 17 to 19 of the paper.

    Each ground truth is resized to the working resolution, and its regions are replaced by their
    mean colours.

    Args:
        image: The working image.
        candidates: Its segmentations.
        selection: The selected segmentation.
        truths: (truths, height, width) ground-truth label maps at any resolution, with 0 for void.
    """
    channels = scale_to_levels(image, EIGHT_BIT_LEVELS)
    region_means = quantise_region_means(candidates.base, candidates.lookups, channels)
    image_entropies = compute_entropies(
        candidates.base, region_means, np.rint(channels).astype(np.int32)
    )
    to_truths = np.full((len(truths), len(candidates)), np.nan)
    delta_k = np.full(len(truths), np.nan)
    for index, ground_truth in enumerate(resize_nearest(truths, image.shape) * image.valid):
        if ground_truth.any() and image_entropies.source.any():
            identity_lookup = np.arange(ground_truth.max() + 1)[None]
            truth_means = quantise_region_means(ground_truth, identity_lookup, channels)[0]
            truth_entropies = compute_entropies(
                candidates.base * (ground_truth > 0),
                region_means,
                truth_means.take(ground_truth, axis=1),
            )
            to_truths[index] = average_over_channels(
                truth_entropies.normalised_vi, image_entropies.source
            )
            nearest = select_lowest(candidates, to_truths[index]).lookup
            count_difference = selection.lookup.max() - nearest.max()
            delta_k[index] = count_difference / candidates.region_counts.max()
    to_image = average_over_channels(image_entropies.normalised_vi, image_entropies.source)
    return Agreement(to_image, to_truths, delta_k)
