"""An image's candidate segmentations, and the selection of labels from them."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from segcore.config.parsing import parse_settings
from segcore.core.axes import Axes
from segcore.core.candidates import Candidates
from segcore.core.errors import UsageError
from segcore.core.parallel import set_thread_count
from segcore.pipeline.pipelines import SegmentationSteps
from segcore.pipeline.settings import ImageSettings, MethodSettings
from segcore.pipeline.steps import IMAGE, Step, compute_step


class Prediction:
    """The result of `Segmenter.predict`.

    Attributes:
        candidates: The segmentations from fine to coarse, at the working resolution.
    """

    def __init__(
        self,
        settings: MethodSettings,
        image_settings: ImageSettings,
        steps: SegmentationSteps,
        results: dict[Step, Any],
        thread_count: int,
    ) -> None:
        self.candidates: Candidates = results[steps.candidates]
        self._settings, self._image_settings = settings, image_settings
        self._results = {_get_step_key(step): result for step, result in results.items()}
        self._thread_count = thread_count

    def select_labels(self, **settings: Any) -> np.ndarray:
        """Select a segmentation. No network runs, so this is fast enough for a slider.

        Args:
            **settings: Overrides of the settings that only select among the candidates, such as
                `detail`, `regions`, `min_size` and `select`.

        Returns:
            int32 labels at the full resolution of the upright image. Regions are 1..N, and 0 is
            nodata or, with "objects", background. For an array they have its axes in its order,
            without C and those that `planes` projects.

        Raises:
            UsageError: A setting is invalid, or would change the candidates.
        """
        method = self._settings
        if settings:
            values = method.model_dump(exclude_unset=True) | settings
            method = parse_settings(type(method), values)
        steps = method.build_steps(self._image_settings)
        if _get_step_key(steps.candidates) not in self._results:
            overrides = ", ".join(f"{name}={value!r}" for name, value in settings.items())
            raise UsageError(
                f"select_labels({overrides}) would change the candidates. "
                "Pass the settings to `Segmenter` and predict again."
            )
        keys = {step: _get_step_key(step) for step in set(steps.segmentation.iter_ancestors())}
        results = {step: self._results[key] for step, key in keys.items() if key in self._results}
        with set_thread_count(self._thread_count):
            layer = compute_step(steps.segmentation, results)
            planes = [np.asarray(plane.labels) for plane in layer.iter_planes()]
        labels = planes[0] if len(planes) == 1 else np.stack(planes)
        return self._restore_axes(labels, layer.axes, results[IMAGE].axes)

    def _restore_axes(self, labels: np.ndarray, axes: Axes, array_axes: str | None) -> np.ndarray:
        """Arrange stacked planes along the caller's `array_axes`, or else the file's `axes`."""
        if array_axes is None:
            return labels.reshape(axes.shape)
        projected = {"max": "Z", "mean": "Z", "bands": "TZ"}.get(self._image_settings.planes, "")
        output_axes = [axis for axis in array_axes if axis not in f"C{projected}"]
        stack_axes = [axis for axis in output_axes if axis not in "YX"]
        stack_shape = [axes.stack_sizes.get(axis, 1) for axis in stack_axes]
        order = [[*stack_axes, "Y", "X"].index(axis) for axis in output_axes]
        labels = labels.reshape(*stack_shape, *axes.plane_shape)
        return np.ascontiguousarray(labels.transpose(order))


def _get_step_key(step: Step) -> Hashable:
    """Return a value that is equal for steps with equal functions and arguments."""
    arguments = tuple(
        (name, _get_step_key(value) if isinstance(value, Step) else repr(value))
        for name, value in step.arguments.items()
    )
    return type(step).__name__, step.function, arguments
