"""Mean IoU and time of `classes`, against a random forest on pixel features and k-means on colour.

Each dataset is a directory with `images`, `examples` and `truth`, in which 0 is unlabelled. Times
are CPU times, from reading the files to writing the class maps.
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pandas as pd
import tifffile
from PIL import Image
from skimage import color, feature, filters
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits
from unit import felzenszwalb_seconds
from usage import measure_command

from segcore.analysis.classification.annotations import find_annotated_regions
from segcore.analysis.classification.classifier import classify_regions
from segcore.analysis.classification.outputs import write_class_map
from segcore.analysis.classification.settings import build_features_step
from segcore.analysis.classification.supervised import fit_supervised_classifier
from segcore.analysis.classification.unsupervised import fit_unsupervised_classifier
from segcore.config.pipelines import build_segmentation_steps, split_settings
from segcore.metrics.classes import compute_mean_iou
from segcore.pipeline.steps import IMAGE, compute_step
from segcore.store.files import hash_file

RERUN_IMAGE_COUNT = 100


def read_pixels(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path))


def get_label_path(image_path: Path, directory_name: str) -> Path:
    """Return the image's PNG file in `directory_name`, which is "examples" or "truth"."""
    return image_path.parents[1] / directory_name / f"{image_path.stem}.png"


def classify_with_segcore(
    image_paths: list[Path], class_count: int | None, method: str
) -> Iterator[np.ndarray]:
    """Yield class maps: from `class_count` clusters or, if that is None, from annotations."""
    image_settings, settings = split_settings(method, {}, method)
    steps = build_segmentation_steps(image_settings, settings, fine=True, with_embedding=True)
    features_step = build_features_step(image_settings, steps)
    layers, samples = [], []
    for path in image_paths:
        results = {IMAGE: path}
        samples.append((hash_file(path), compute_step(features_step, results)))
        layers.append(results[steps.segmentation])
    if class_count:
        classifier = fit_unsupervised_classifier(samples, class_count, 0)
    else:
        annotated = (
            (
                digest,
                find_annotated_regions(get_label_path(path, "examples"), path, layer, features),
            )
            for path, layer, (digest, features) in zip(image_paths, layers, samples, strict=True)
            if get_label_path(path, "examples").exists()
        )
        classifier = fit_supervised_classifier(annotated, samples, 0)
    with TemporaryDirectory() as directory:
        output_path = Path(directory, "map.tif")
        for layer, (_, features) in zip(layers, samples, strict=True):
            write_class_map(output_path, layer, classify_regions(features, classifier))
            yield tifffile.imread(output_path)


def classify_with_forest(image_paths: list[Path], class_count: None) -> Iterator[np.ndarray]:
    """Yield flattened class maps from a random forest on the annotated pixels."""
    feature_maps, training_features, training_classes = [], [], []
    for path in image_paths:
        features = feature.multiscale_basic_features(read_pixels(path), channel_axis=2)
        feature_maps.append(features)
        if get_label_path(path, "examples").exists():
            annotations = read_pixels(get_label_path(path, "examples"))
            training_features.append(features[annotations > 0])
            training_classes.append(annotations[annotations > 0])
    model = RandomForestClassifier(50, max_depth=10, random_state=0)
    model.fit(np.concatenate(training_features), np.concatenate(training_classes))
    return (model.predict(features.reshape(-1, features.shape[2])) for features in feature_maps)


def classify_with_k_means(image_paths: list[Path], class_count: int) -> Iterator[np.ndarray]:
    """Yield flattened class maps from `class_count` clusters of smoothed Lab colours."""
    lab_images = (color.rgb2lab(read_pixels(path)) for path in image_paths)
    colours = [filters.gaussian(lab, 2, channel_axis=2).reshape(-1, 3) for lab in lab_images]
    model = KMeans(class_count, n_init=3, random_state=0).fit(np.concatenate(colours)[::53])
    return (model.predict(pixels) + 1 for pixels in colours)


def score_class_maps(
    class_maps: list[np.ndarray], ground_truths: list[np.ndarray], is_supervised: bool
) -> float:
    """Return the mean IoU of `class_maps` against `ground_truths`, for classes below 256."""
    counts = sum(
        np.bincount(256 * predicted.ravel().astype(int) + expected.ravel(), minlength=2**16)
        for predicted, expected in zip(class_maps, ground_truths, strict=True)
    )
    predicted, expected = np.divmod(np.flatnonzero(counts), 256)
    confusion = pd.DataFrame({"class": predicted, "truth": expected}).astype(str)
    confusion = confusion.assign(
        pixels=counts[counts > 0], image="", marked=is_supervised, objects=False
    )
    return compute_mean_iou(confusion.query("truth != '0'"))[0]


def benchmark_dataset(directory: Path, method: str, with_baselines: bool) -> Iterator[dict]:
    """Yield a result row for each classifier on the dataset in `directory`."""
    image_paths = sorted((directory / "images").iterdir())
    ground_truths = [read_pixels(get_label_path(path, "truth")) for path in image_paths]
    unit_seconds = sum(felzenszwalb_seconds(read_pixels(path)) for path in image_paths)
    class_count = max(int(labels.max()) for labels in ground_truths)
    classify = partial(classify_with_segcore, method=method)
    list(classify(image_paths[:2], class_count))  # warm-up: loads the networks and kernels
    cases = [(method, classify, None), (method, classify, class_count)]
    if with_baselines:
        cases.append(("forest", classify_with_forest, None))
        cases.append(("k-means", classify_with_k_means, class_count))
    for name, classify, cluster_count in cases:
        start = time.process_time()
        class_maps = list(classify(image_paths, cluster_count))
        seconds = time.process_time() - start
        yield {
            "dataset": directory.name,
            "classifier": name,
            "input": "count" if cluster_count else "annotations",
            "mean IoU": score_class_maps(class_maps, ground_truths, not cluster_count),
            "time in F": seconds / unit_seconds,
        }


def benchmark_rerun(directory: Path, work_directory: Path) -> dict:
    """Time the command on copies of the dataset in `directory`, and after a new annotation."""
    image_paths = sorted((directory / "images").iterdir())
    for name in ("images", "examples"):
        (work_directory / name).mkdir()
    unit_seconds = 0.0
    for index in range(RERUN_IMAGE_COUNT):
        source_path = image_paths[index % len(image_paths)]
        pixels = read_pixels(source_path).copy()
        pixels[0, 0] = index  # gives each copy its own cache key
        Image.fromarray(pixels).save(work_directory / f"images/{index}.png", compress_level=1)
        if index < len(image_paths):
            copy_count = len(range(index, RERUN_IMAGE_COUNT, len(image_paths)))
            unit_seconds += felzenszwalb_seconds(pixels) * copy_count
            if get_label_path(source_path, "examples").exists():
                annotations = read_pixels(get_label_path(source_path, "examples")).copy()
                annotation_path = work_directory / f"examples/{index}.png"
                Image.fromarray(annotations).save(annotation_path)

    arguments = ["-m", "segcore", "run", "images", "--cores", "1"]
    arguments += ["--config", "classes={examples: examples}"]
    first_run = measure_command(arguments, work_directory)
    annotations[5:8, 5:8] = 1
    Image.fromarray(annotations).save(annotation_path)
    return {
        "dataset": directory.name,
        "first run in F": first_run.cpu_seconds / unit_seconds,
        "rerun in s": measure_command(arguments, work_directory).cpu_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--method", default="learned")
    parser.add_argument("--peers", action="store_true", help="include the baselines")
    parser.add_argument("--rerun", action="store_true", help="time the command on 100 images")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    rows = []
    for directory in options.datasets:
        with threadpool_limits(1), TemporaryDirectory() as work_directory:
            if options.rerun:
                rows.append(benchmark_rerun(directory, Path(work_directory)))
            else:
                rows += benchmark_dataset(directory, options.method, options.peers)
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
