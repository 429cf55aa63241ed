"""The accuracy cost of the working resolution: covering on original and upsampled photos."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import segcore

SCALE_FACTOR = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a directory of BSDS500's JPEG files")
    parser.add_argument("ground_truth", type=Path, help="a directory of its .mat files")
    options = parser.parse_args()

    coverings = []
    for path in sorted(options.images.glob("*.jpg")):
        photo, ground_truth = Image.open(path), options.ground_truth / f"{path.stem}.mat"
        centres = np.s_[SCALE_FACTOR // 2 :: SCALE_FACTOR]
        upsampled = segcore.segment(np.asarray(ImageOps.scale(photo, SCALE_FACTOR)))[
            centres, centres
        ]
        results = (segcore.segment(path), upsampled)
        coverings.append(
            [
                segcore.evaluate(labels, ground_truth, boundaries=False)["covering"]
                for labels in results
            ]
        )
    print("Mean covering: {:.3f} original, {:.3f} upsampled".format(*np.mean(coverings, axis=0)))


if __name__ == "__main__":
    main()
