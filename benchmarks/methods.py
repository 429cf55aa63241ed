"""Each method's scores, and its time in F stage by stage, on a directory with ground truth.

Times are CPU times of the steps of `segcore.segment` on an array, warm, on one thread.
"""

import argparse
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import cv2
import pandas as pd
import yaml
from threadpoolctl import threadpool_limits
from unit import felzenszwalb_seconds

from segcore.config.pipelines import build_segmentation_steps, split_settings
from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.io.discovery.pairing import pair_files
from segcore.io.discovery.scanning import scan_directory
from segcore.io.formats import GROUND_TRUTH_SUFFIXES, IMAGE_SUFFIXES
from segcore.io.images import read_raster
from segcore.metrics.dataset import create_accumulator, sum_accumulators, summarise_scores
from segcore.metrics.image import score_plane
from segcore.pipeline.steps import IMAGE, Step, compute_step

METHODS = ["felzenszwalb", "learned", "gest", "redundancy", "pmcfa"]
SCORES = ["pri", "vi", "covering", "boundary_f", "co", "oracle_ods_covering", "oracle_ois_covering"]
SCORES += ["oracle_ods_boundary_f"]


def time_stages(last_step: Step, cache: dict) -> Counter:
    """Compute `last_step` and its ancestors into `cache`, and return CPU seconds by stage."""
    seconds: Counter = Counter()
    call = Step.call

    def timed_call(step: Step, results: dict) -> object:
        # A stitching step computes its tiles lazily; exclude the time of those nested calls.
        start = time.process_time() - seconds.total()
        result = call(step, results)
        seconds[step.stage or "preprocess, upsample"] += (
            time.process_time() - seconds.total() - start
        )
        return result

    with patch.object(Step, "call", timed_call):
        compute_step(last_step, cache)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("ground_truth", type=Path)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--settings", type=yaml.safe_load, default={}, help='such as "{k: 21}"')
    parser.add_argument("--limit", type=int)
    options = parser.parse_args()

    images = scan_directory(options.images, IMAGE_SUFFIXES, "images")
    ground_truths = scan_directory(options.ground_truth, GROUND_TRUTH_SUFFIXES, "truth")
    pairs = list(pair_files(images.stat_signatures, ground_truths, "truth").items())[
        : options.limit
    ]
    steps_by_method = {
        name: build_segmentation_steps(*split_settings(name, options.settings, name))
        for name in options.methods
    }
    for steps in steps_by_method.values():
        compute_step(steps.labels, {IMAGE: images.root / pairs[0][0]})
    cv2.setNumThreads(1)
    threadpool_limits(1)

    unit_seconds = 0.0
    seconds = {name: Counter() for name in steps_by_method}
    totals = {name: {} for name in steps_by_method}
    for image, (ground_truth_name, *_) in pairs:
        pixels = read_raster(images.root / image).pixels
        ground_truth = read_ground_truth(ground_truths.root / ground_truth_name)
        unit_seconds += felzenszwalb_seconds(pixels)
        for name, steps in steps_by_method.items():
            cache = {IMAGE: pixels}
            seconds[name] += time_stages(steps.labels, cache)
            plane = compute_step(steps.segmentation, cache).get_plane(0)
            scores = score_plane(plane, cache[steps.candidates], ground_truth, boundaries="sweep")
            totals[name] = sum_accumulators([totals[name], create_accumulator(scores)])

    print(f"{len(pairs)} images; F = {unit_seconds / len(pairs):.3f} s per image\n")
    table = pd.DataFrame({name: summarise_scores(total) for name, total in totals.items()})
    print(table.loc[SCORES].to_string(float_format="%.3f"), "\n\nTime in F")
    times = pd.DataFrame(seconds) / unit_seconds
    times.loc["total"] = times.sum()
    print(times.to_string(float_format="%.2f", na_rep=""))


if __name__ == "__main__":
    main()
