"""Disjoint objects on a background: the candidates of `objects`."""

import math
from dataclasses import dataclass

import numpy as np

from segcore.tiling.candidates import TiledCandidates


@dataclass(frozen=True, kw_only=True)
class InstanceSet(TiledCandidates):
    """Instances with confidences. A level selects among them and changes no outline."""

    instance_labels: np.ndarray  # the fragment lookup that contains every instance
    confidence: np.ndarray  # (fragment_count + 1,) the logit of each fragment's instance
    anisotropy: float | None = None  # the Z spacing in pixels at which a volume was segmented

    def cut_at_level(self, level: float) -> np.ndarray:
        """Return the fragment lookup of the instances whose probability reaches `level`."""
        from segcore.regions.labels import relabel_sequential

        is_kept = self.confidence >= math.log(level / (1 - level))
        return relabel_sequential(self.instance_labels * is_kept)

    def apply_min_size(self, lookup: np.ndarray, min_size: int) -> np.ndarray:
        """Assign each instance of `lookup` below `min_size` source pixels to the background."""
        from segcore.regions.labels import relabel_sequential

        areas = np.bincount(lookup, self.areas)
        return relabel_sequential(np.arange(len(areas)) * (areas >= min_size)).take(lookup)
