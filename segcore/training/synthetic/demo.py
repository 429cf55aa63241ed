"""The demo data set: scikit-image's sample photos, and mosaics with exact ground truth."""

from pathlib import Path

PHOTOS = {
    "astronaut.png": "astronaut",
    "cat.png": "chelsea",
    "coffee.png": "coffee",
    "coins.png": "coins",
    "nuclei.png": "immunohistochemistry",
    "rocket.png": "rocket",
}
MOSAICS = {f"mosaic-{region_count}.png": region_count for region_count in (3, 4, 5, 7)}


def write_demo(directory: Path) -> None:
    """Write the demo images and the mosaics' ground truth as PNG files.

    Args:
        directory: The parent of the `images` and `truth` directories, which are created.
    """
    # Imported here because planning a run needs only the names above.
    from PIL import Image
    from skimage import data

    from segcore.training.synthetic.mosaics import generate_mosaic

    files = {f"images/{name}": getattr(data, photo)() for name, photo in PHOTOS.items()}
    for name, region_count in MOSAICS.items():
        image, ground_truth = generate_mosaic(
            region_count, seed=region_count, colour=region_count % 2 == 1
        )
        files |= {f"images/{name}": image, f"truth/{name}": ground_truth.astype("uint8")}
    for name, pixels in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / name)
