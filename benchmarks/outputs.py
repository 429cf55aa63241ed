"""Time each export and score against a common third-party baseline, on the same arrays, warm.

outputs.py photos IMAGES TRUTH     small and upsampled photos
outputs.py mosaic IMAGE HEIGHT WIDTH     one image and its regions, repeated to any size
"""

import argparse
import gc
import json
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import cv2
import networkx as nx
import numpy as np
import pandas as pd
import pyogrio
import rasterio
import shapely
import tifffile
from photos import iter_file_pairs, read_upsampled_pair
from rasterio import features
from skimage import graph as graphs
from skimage import io, measure, metrics, segmentation, util
from sklearn.metrics import rand_score
from threadpoolctl import threadpool_limits
from unit import felzenszwalb_seconds

import segcore
from segcore.analysis.measurement.region_table import measure_layer
from segcore.config.pipelines import build_segmentation_steps, split_settings
from segcore.core.image import Image
from segcore.core.labels import LabelLayer, create_label_layer
from segcore.core.raster import Raster, Window
from segcore.io.annotations.ground_truth import read_ground_truth
from segcore.io.images import read_raster
from segcore.io.writers.geojson import write_polygons
from segcore.io.writers.geopackage import write_geopackage
from segcore.io.writers.labels import write_labels
from segcore.io.writers.overlays import write_overlay
from segcore.io.writers.tables import write_graph, write_measurements
from segcore.metrics.image import score_plane
from segcore.pipeline.steps import IMAGE, compute_step
from segcore.preprocessing.display import render_raster

PROPERTIES = (
    *("label", "area", "centroid", "bbox", "perimeter", "equivalent_diameter_area", "solidity"),
    *("axis_major_length", "axis_minor_length", "eccentricity"),
    *("intensity_mean", "intensity_std", "intensity_min", "intensity_max"),
)
type BenchmarkCases = dict[str, list[Callable]]  # by output: segcore's call, then any baseline's


def build_export_cases(layer: LabelLayer, directory: Path) -> BenchmarkCases:
    """Build cases that export `layer` to `directory`. As in a run, they share its measurements."""
    layer = measure_layer(layer)
    image, georeference, path = layer.image, layer.image.georeference, directory / "out"
    affine = (
        rasterio.Affine(*georeference.transform) if georeference else rasterio.Affine.identity()
    )

    def write_baseline_labels() -> None:
        labels = layer.label_maps[0][:, :].astype(np.min_scalar_type(max(layer.region_count, 256)))
        if georeference is None:
            return tifffile.imwrite(path, labels, compression="zlib", maxworkers=1)
        profile = {"count": 1, "dtype": labels.dtype, "crs": georeference.crs, "transform": affine}
        options = {"compress": "deflate", "level": 1, "resampling": "nearest"}
        with rasterio.open(path, "w", "COG", *labels.shape[::-1], **profile, **options) as file:
            file.write(labels, 1)

    def write_baseline_overlay() -> None:
        raster = image.read()
        rgb = raster.pixels if raster.pixels.dtype == np.uint8 else render_raster(raster)
        outlined = segmentation.mark_boundaries(rgb.squeeze(), layer.label_maps[0][:, :])
        io.imsave(directory / "a.jpg", util.img_as_ubyte(outlined))

    def write_baseline_table() -> None:
        columns = measure.regionprops_table(
            layer.label_maps[0][:, :], image.read().pixels, PROPERTIES
        )
        pd.DataFrame(columns).to_csv(path)

    def trace_polygons() -> list:
        labels = layer.label_maps[0][:, :]
        return list(features.shapes(labels, labels > 0, transform=affine))

    def write_baseline_geopackage() -> None:
        polygons, label_ids = zip(*trace_polygons(), strict=True)
        wkb = shapely.to_wkb([shapely.geometry.shape(polygon) for polygon in polygons])
        options = {
            "geometry_type": "Polygon",
            "crs": georeference.crs if georeference else "EPSG:3857",
        }
        pyogrio.raw.write(directory / "b.gpkg", wkb, [np.array(label_ids)], ["label"], **options)

    def write_baseline_graph() -> None:
        nx.write_graphml(nx.Graph(graphs.RAG(layer.label_maps[0][:, :]).edges), path)

    def bind_writer(write: Callable, name: str, **settings: float) -> Callable:
        return lambda: write(directory / name, layer, **settings)

    return {
        "labels": [bind_writer(write_labels, "labels.tif"), write_baseline_labels],
        "overlays": [bind_writer(write_overlay, "overlay.jpg"), write_baseline_overlay],
        "measurements": [bind_writer(write_measurements, "table.csv"), write_baseline_table],
        "polygons": [
            bind_writer(write_polygons, "a.json"),
            lambda: path.write_text(json.dumps(trace_polygons())),
        ],
        "geopackage": [bind_writer(write_geopackage, "a.gpkg"), write_baseline_geopackage],
        "simplified": [bind_writer(write_geopackage, "simple.gpkg", simplify=2)],
        "graph": [bind_writer(write_graph, "graph.xml"), write_baseline_graph],
    }


def build_photo_cases(
    pixels: np.ndarray, ground_truths: np.ndarray, directory: Path
) -> BenchmarkCases:
    """Segment `pixels` and build its cases. `ground_truths` has shape (count, height, width)."""
    steps, cache = (
        build_segmentation_steps(*split_settings("learned", {}, "learned")),
        {IMAGE: pixels},
    )
    layer, candidates = (
        compute_step(step, cache) for step in (steps.segmentation, steps.candidates)
    )
    labels = layer.label_maps[0][:, :]
    layer, ground_truth = replace(layer, label_maps=[labels]), read_ground_truth(*ground_truths)

    def compute_baseline_scores() -> None:
        for expected in ground_truths:
            rand_score(expected.ravel(), labels.ravel())
            metrics.variation_of_information(expected, labels)

    return build_export_cases(layer, directory) | {
        "region scores": [
            lambda: segcore.evaluate(labels, ground_truths, boundaries=False),
            compute_baseline_scores,
        ],
        "with boundaries": [lambda: segcore.evaluate(labels, ground_truths)],
        "region sweep": [
            lambda: score_plane(layer.get_plane(0), candidates, ground_truth, boundaries="none")
        ],
        "boundary sweep": [
            lambda: score_plane(layer.get_plane(0), candidates, ground_truth, boundaries="sweep")
        ],
    }


@dataclass(frozen=True)
class TiledLabels:
    """A lazy label map that repeats `tile`, with distinct labels in each repetition."""

    tile: np.ndarray
    shape: tuple[int, int]
    filled_fraction: float  # the fraction of the columns of repetitions that have labels

    @property
    def column_count(self) -> int:
        return round(self.shape[1] // self.tile.shape[1] * self.filled_fraction)

    def max(self) -> int:
        return self.shape[0] // len(self.tile) * self.column_count * int(self.tile.max())

    def is_empty(self, window: Window) -> bool:
        return window[1].start >= self.column_count * self.tile.shape[1]

    def __getitem__(self, window: Window) -> np.ndarray:
        (tile_rows, rows), (tile_columns, columns) = _locate_in_tiles(
            window, self.shape, self.tile.shape
        )
        labels = self.tile.take(rows, axis=0).take(columns, axis=1)
        is_labelled = (labels > 0) & (tile_columns < self.column_count)
        labels += (tile_rows * self.column_count * self.tile.max())[:, None]
        labels += tile_columns * self.tile.max()
        return np.multiply(labels, is_labelled, out=labels)


def _locate_in_tiles(
    window: Window, shape: tuple, tile_shape: tuple
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, for each axis of `window`, the repetition index and the offset within it."""
    spans = (
        np.arange(length, dtype=np.int32)[span] for span, length in zip(window, shape, strict=True)
    )
    return [np.divmod(span, length) for span, length in zip(spans, tile_shape, strict=False)]


def build_mosaic_cases(
    raster: Raster, tile: np.ndarray, size: tuple, filled_fraction: float, directory: Path
) -> BenchmarkCases:
    """Build the cases for `raster` and its labels `tile`, repeated to about `size` pixels."""
    shape = tuple(
        max(1, round(length / tile_length)) * tile_length
        for length, tile_length in zip(size, tile.shape, strict=True)
    )

    def read_level(plane: int, level: int, window: Window) -> Raster:
        (_, rows), (_, columns) = _locate_in_tiles(window, shape, tile.shape)
        return Raster(raster.pixels.take(rows, axis=0).take(columns, axis=1), None, raster.rgb)

    image = replace(
        Image.from_raster(raster), level_shapes=[shape], read_level=read_level, block=(1, 1)
    )
    layer = create_label_layer(
        TiledLabels(tile, shape, filled_fraction), image, has_background=not tile.all()
    )
    print(f"{shape[1]} × {shape[0]} pixels, {layer.region_count:,} regions")

    def compute_scores() -> None:
        score_plane(
            layer.get_plane(0),
            None,
            read_ground_truth(directory / "labels.tif"),
            boundaries="selected",
        )

    return build_export_cases(layer, directory) | {"scores": [compute_scores]}


def time_cases(cases: BenchmarkCases, options: argparse.Namespace, seconds: list[Counter]) -> None:
    """Run `cases`, and add their CPU times to `seconds`: segcore's, then the baselines'."""
    gc.freeze()  # otherwise one call would include a collection over all imported modules
    for name, calls in cases.items():
        for total, call in zip(seconds, calls[: 1 if options.alone else 2], strict=False):
            if name not in options.skip:
                start = time.process_time()
                call()
                total[name] += time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--alone", action="store_true", help="skip the baselines, which load whole images"
    )
    parser.add_argument("--skip", action="append", default=[], metavar="OUTPUT")
    subparsers = parser.add_subparsers(dest="command", required=True)
    photos, mosaic = subparsers.add_parser("photos"), subparsers.add_parser("mosaic")
    photos.add_argument("images", type=Path, help="such as BSDS500/images/val")
    photos.add_argument("ground_truth", type=Path, help="such as BSDS500/groundTruth/val")
    photos.add_argument("--count", type=int, default=20)
    photos.add_argument(
        "--megapixels", type=float, help="upsample the photos and their first ground truth"
    )
    mosaic.add_argument("image", type=Path)
    mosaic.add_argument("size", type=int, nargs=2)
    mosaic.add_argument("--method", default="learned")
    mosaic.add_argument("--regions", type=int, help="in the repeated image")
    mosaic.add_argument("--filled", type=float, default=1, help="the fraction that has regions")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    threadpool_limits(1)

    unit_seconds, seconds, warmup_seconds = 0.0, [Counter(), Counter()], [Counter(), Counter()]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if options.command == "mosaic":
            raster = read_raster(options.image)
            settings = {"regions": options.regions} if options.regions else {}
            tile = segcore.segment(options.image, options.method, **settings)
            time_cases(
                build_mosaic_cases(raster, tile, tile.shape, 1, directory), options, warmup_seconds
            )
            time_cases(
                build_mosaic_cases(raster, tile, options.size, options.filled, directory),
                options,
                seconds,
            )
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
            unit_seconds, heading = 1, f"CPU seconds; the process's peak was {peak:.0f} MB"
        else:
            files = islice(iter_file_pairs(options.images, options.ground_truth), options.count + 1)
            for index, (image_path, ground_truth_path) in enumerate(files):
                pixels, ground_truths = (
                    read_raster(image_path).pixels,
                    read_ground_truth(ground_truth_path).maps,
                )
                unit_seconds += felzenszwalb_seconds(pixels) if index else 0
                if options.megapixels:  # the first photo only warms up, so it may be small
                    pixels, first = read_upsampled_pair(
                        image_path, ground_truth_path, options.megapixels if index else 0.5
                    )
                    ground_truths = first[None]
                time_cases(
                    build_photo_cases(pixels, ground_truths, directory),
                    options,
                    seconds if index else warmup_seconds,
                )
            heading = f"In F = {unit_seconds / options.count:.3f} s, for a BSDS500 photo"

    times = pd.DataFrame(dict(zip(("segcore", "baseline"), seconds, strict=True))) / unit_seconds
    times["ratio"] = times["segcore"] / times["baseline"]
    print(heading, times.to_string(float_format="%.3f", na_rep=""), sep="\n")


if __name__ == "__main__":
    main()
