"""Segmenting images in memory, with the same steps as the workflow."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from segcore.api.arguments import Cores, ImageArgument, ProgressCallback, resolve_core_count
from segcore.api.prediction import Prediction
from segcore.config.parsing import parse_settings
from segcore.config.pipelines import split_settings
from segcore.config.schema import METHOD_TYPES
from segcore.core.errors import UsageError
from segcore.core.parallel import parallel_map, set_thread_count
from segcore.io.discovery.pairing import pair_files, prefer_label_images
from segcore.io.discovery.scanning import scan_directory
from segcore.io.formats import LABEL_SUFFIXES
from segcore.io.sources import ImageSource, build_source_from_arguments
from segcore.methods.function.settings import FUNCTION_METHOD
from segcore.methods.model_based.settings import ModelBasedSettings
from segcore.pipeline.pipelines import SegmentationSteps
from segcore.pipeline.settings import FileSettings, ImageSettings, MethodSettings
from segcore.pipeline.stages import Scope
from segcore.pipeline.steps import IMAGE, Step, compute_step, get_source

log = logging.getLogger(__name__)


class Segmenter:
    """A method with validated settings and its loaded model. Threads may share one.

    Args:
        method: "learned", "deep", "objects", "gest", "redundancy", "pmcfa" or "felzenszwalb"; or
            that method's typed settings, such as `ObjectsSettings(region_size=30)`; or a method
            that an installed package registers. The setting `function` replaces the default.
        cores: The number of threads that share the tiles and planes of one image, or "all". It
            does not change the labels.
        **settings: The method's settings in config.yaml, and the general ones such as `seed`,
            `working_megapixels`, `bands` and `nodata`.

    Attributes:
        settings: The method's settings.
        image_settings: The general settings.

    Raises:
        UsageError: A setting is unknown or out of range, or the model file is invalid.

    Examples:
        >>> segmenter = segcore.Segmenter("objects", cores=4, region_size=30)
        >>> prediction = segmenter.predict("cells.tif")
        >>> labels = prediction.select_labels(detail=0.7)
    """

    settings: MethodSettings
    image_settings: ImageSettings

    def __init__(
        self, method: str | MethodSettings = "learned", *, cores: Cores = 1, **settings: Any
    ) -> None:
        if isinstance(method, MethodSettings):
            settings = method.model_dump(exclude_unset=True) | settings
            method = {value: name for name, value in METHOD_TYPES.items()}[type(method)]
        elif method == "learned" and "function" in settings:
            method = FUNCTION_METHOD
        self.image_settings, self.settings = split_settings(method, settings, method)
        self._thread_count = resolve_core_count(cores)
        if isinstance(self.settings, ModelBasedSettings):
            from segcore.models.model_file import read_model  # the other methods need no runtime

            read_model(self.settings.model_file, self.settings.name)  # cached for the steps

    def predict(
        self,
        image: ImageArgument,
        *,
        axes: str | None = None,
        scene: str | int | None = None,
        band_files: Sequence[str] | None = None,
        mask: ImageArgument | None = None,
        progress: ProgressCallback | None = None,
    ) -> Prediction:
        """Compute an image's candidate segmentations.

        Args:
            image: A file, a PIL image, or an array of shape (height, width) or (height, width,
                bands). An `xarray.DataArray` brings its axes, nodata value, spacing and CRS.
            axes: An array's axes, such as "ZYX", "CYX" or "TZYXC". C holds the bands.
            scene: One of a file's scenes or positions, by its name or its number from 1.
            band_files: The filename tokens of the image's band files, of which `image` is any one.
            mask: A file of polygons, or a raster as a file or array. Pixels outside it are nodata.
                An array has Y and X in the same order as `image`.
            progress: Called in this thread as `progress(completed, total)`, from 0 up to `total`.
                It counts tiles, or stages for an untiled method. An exception that it raises
                cancels the prediction.

        Returns:
            The candidates, from which `select_labels` selects without running a network.

        Raises:
            DataError: The image cannot be used.
        """
        tokens = parse_settings(FileSettings, {"band_files": band_files}).band_files
        source = build_source_from_arguments(image, scene, axes, tokens, mask)
        steps = self.settings.build_steps(self.image_settings)
        results: dict[Step, Any] = {IMAGE: source}
        for name, path in steps.import_directories.items():
            results[get_source(name)] = _find_imported_file(source, Path(path))
        with set_thread_count(self._thread_count):
            _compute_candidates(steps, results, progress or (lambda completed, total: None))
        anisotropy = getattr(results[steps.candidates], "anisotropy", None)
        if anisotropy and not results[steps.image].axes.voxel_size:
            log.warning(
                "The volume has no voxel size, so its planes were taken to be %.1f pixels apart. "
                "Set `pixel_size` and `z_step`.",
                anisotropy,
            )
        return Prediction(self.settings, self.image_settings, steps, results, self._thread_count)


def segment(
    image: ImageArgument,
    method: str | MethodSettings = "learned",
    *,
    axes: str | None = None,
    scene: str | int | None = None,
    band_files: Sequence[str] | None = None,
    mask: ImageArgument | None = None,
    cores: Cores = 1,
    progress: ProgressCallback | None = None,
    **settings: Any,
) -> np.ndarray:
    """Split an image into regions, or find the objects in it.

    Args:
        image: A file, a PIL image or an array; see `Segmenter.predict`.
        method: A method's name or typed settings; see `Segmenter`.
        axes: An array's axes, such as "ZYX", "CYX" or "TZYXC". C holds the bands.
        scene: One of a file's scenes or positions, by its name or its number from 1.
        band_files: The filename tokens of the image's band files, of which `image` is any one.
        mask: A file of polygons, or a raster as a file or array. Pixels outside it are nodata.
        cores: The number of threads, or "all".
        progress: Called as `progress(completed, total)`.
        **settings: The method's settings in config.yaml, and the general ones.

    Returns:
        The labels, as from `Prediction.select_labels`. They equal the workflow's, pixel for pixel.

    Raises:
        DataError: The image cannot be used.
        UsageError: A setting is unknown or out of range.

    Examples:
        >>> labels = segcore.segment("cat.jpg")
        >>> segcore.segment(skimage.data.coffee(), regions=12).max()
        np.int32(12)
        >>> labels = segcore.segment("cat.jpg", method="gest", k=21)
        >>> coins = segcore.segment(skimage.data.coins(), method="objects")
    """
    prediction = Segmenter(method, cores=cores, **settings).predict(
        image, axes=axes, scene=scene, band_files=band_files, mask=mask, progress=progress
    )
    return prediction.select_labels()


def _find_imported_file(source: ImageSource, path: Path) -> Path:
    """Return `path` if it is a file, or else the file in that directory that matches the image."""
    if path.is_file():
        return path
    if source.path is None:
        raise UsageError(f"from: {path} should be a label file, since an array has no name.")
    image = source.path.name
    matches = pair_files([image], scan_directory(path, LABEL_SUFFIXES, "from"), "from")[image]
    names = prefer_label_images([name for name in matches if path / name != source.path.resolve()])
    if len(names) != 1:
        raise UsageError(f"from: {len(names)} files in {path} match {image}; expected 1.")
    return path / names[0]


def _compute_candidates(
    steps: SegmentationSteps, results: dict[Step, Any], progress: ProgressCallback
) -> None:
    """Add the candidates and their ancestors to `results`."""
    if steps.tiled:
        tiles = compute_step(steps.tiled.fragments, results)
        total, work = len(tiles), parallel_map(tiles.__getitem__, range(len(tiles)))
    else:
        ancestors = steps.candidates.iter_ancestors()
        stages = dict.fromkeys(step for step in ancestors if step.stage and step.scope > Scope.TILE)
        total, work = len(stages), (compute_step(step, results) for step in stages)
    progress(0, total)
    for completed, _ in enumerate(work, start=1):
        progress(completed, total)
    compute_step(steps.candidates, results)
