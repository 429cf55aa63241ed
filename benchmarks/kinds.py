"""The PRI, VI and covering of `learned` on greyscale, downsampled and darkened photos."""

import argparse
from pathlib import Path

import cv2
import numpy as np
from photos import iter_file_pairs
from PIL import Image

import segcore
from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.preprocessing.resampling import resize_nearest

TRANSFORMS = {
    "Original": lambda photo: photo,
    "Greyscale": lambda photo: photo.convert("L"),
    "Downsampled by 3": lambda photo: photo.resize([size // 3 for size in photo.size], Image.BOX),
    "Darkened with gamma 2.2": lambda photo: photo.point(lambda v: round(255 * (v / 255) ** 2.2)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="such as BSDS500/images/val")
    parser.add_argument("ground_truth", type=Path, help="such as BSDS500/groundTruth/val")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    for name, transform in TRANSFORMS.items():
        scores = []
        for image_path, ground_truth_path in iter_file_pairs(options.images, options.ground_truth):
            labels = segcore.segment(np.asarray(transform(Image.open(image_path))))
            ground_truths = resize_nearest(read_ground_truth(ground_truth_path).maps, labels.shape)
            row = segcore.evaluate(labels, ground_truths, boundaries=False)
            scores.append([row["pri"], row["vi"], row["covering"]])
        print("{}: {:.3f} / {:.2f} / {:.3f}".format(name, *np.mean(scores, axis=0)))


if __name__ == "__main__":
    main()
