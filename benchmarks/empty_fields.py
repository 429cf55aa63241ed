"""Count the objects that `objects` finds in 200 images without any.

150 are generated glass, vignetting, noise and JPEG artefacts, from the generator that training
uses but other seeds. 50 are the background of the validation images of the given sets, each a
directory with `images/val` and `truth/val`.
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

import segcore
from segcore.training.synthetic.acquisition import generate_empty_field


def iter_backgrounds(directories: list[Path]) -> Iterator[np.ndarray]:
    """Yield each image's largest square without objects, if it is at least 80 pixels wide."""
    paths = [path for directory in directories for path in (directory / "images/val").iterdir()]
    for path in sorted(paths, key=lambda path: path.stem[::-1]):  # interleaves the sets
        (label_path,) = (path.parents[2] / "truth/val").glob(f"{path.stem}.*")
        background = cv2.imread(label_path, cv2.IMREAD_UNCHANGED) == 0
        distance = ndimage.distance_transform_cdt(np.pad(background, 1))[1:-1, 1:-1]
        row, column = np.unravel_index(distance.argmax(), distance.shape)
        if (radius := distance.max() - 8) >= 40:
            image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
            yield image[row - radius : row + radius, column - radius : column + radius]


def create_fields(directories: list[Path]) -> dict[str, list[np.ndarray]]:
    """Return the generated and the real fields."""
    rng = np.random.default_rng(2**41)
    return {
        "generated": [generate_empty_field(rng, 256).squeeze() for _ in range(150)],
        "real": list(islice(iter_backgrounds(directories), 50)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    for name, fields in create_fields(options.sets).items():
        counts = [segcore.segment(field, "objects", model=options.model).max() for field in fields]
        print(
            f"{name}: {sum(counts)} objects in {np.count_nonzero(counts)} of {len(counts)} fields"
        )


if __name__ == "__main__":
    main()
