"""The segmentation scores and region count accuracy of `pmcfa` on texture mosaics.

python benchmarks/mosaics.py [--outex DIRECTORY]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import segcore
from segcore.training.synthetic.mosaics import generate_mosaic

type Samples = Iterator[tuple[np.ndarray, np.ndarray]]  # an image and its ground ground_truth


def generate_samples(colour: bool) -> Samples:
    """Yield five mosaics for each region count from 2 to 12, from seeds not used for tuning."""
    for index in range(55):
        yield generate_mosaic(2 + index % 11, seed=1000 + index, colour=colour)


def read_outex_samples(directory: Path) -> Samples:
    """Yield mosaics 015 to 029 of Outex_US_00000 from `directory`; 000 to 014 were for tuning."""
    ground_truth = np.asarray(Image.open(directory / "gt.png"))
    for index in range(15, 30):
        yield np.asarray(Image.open(directory / "images" / f"{index:03}.png")), ground_truth


def score_samples(name: str, samples: Samples) -> Iterator[dict]:
    """Yield two rows for each of `samples`: with the region count given, and estimated."""
    for image, ground_truth in samples:
        count = len(np.unique(ground_truth))
        fixed_bounds = {"min_regions": count, "max_regions": count}
        for mode, bounds in (("given", fixed_bounds), ("automatic", {})):
            labels = segcore.segment(image, method="pmcfa", **bounds)
            scores = segcore.evaluate(labels, [ground_truth], boundaries=False)
            count_error = abs(int(labels.max()) - count)
            yield {
                "dataset": name,
                "K": mode,
                **{score.upper(): scores[score] for score in ("cs", "ca", "co")},
                "count correct": 100 * (count_error == 0),
                "within one": 100 * (count_error <= 1),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--outex", type=Path, help="a directory with gt.png and images/015.png ...")
    directory = parser.parse_args().outex
    datasets = {
        "generated, grey": generate_samples(colour=False),
        "generated, colour": generate_samples(colour=True),
    }
    if directory:
        datasets["Outex"] = read_outex_samples(directory)
    rows = pd.DataFrame(
        row for name, samples in datasets.items() for row in score_samples(name, samples)
    )
    print(rows.groupby(["dataset", "K"], sort=False).mean().round(1))


if __name__ == "__main__":
    main()
