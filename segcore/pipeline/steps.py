"""A step declares one computation, for the workflow and for the Python API alike."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from segcore.core.lazy_sequence import LazySequence
from segcore.pipeline.references import FunctionReference
from segcore.pipeline.stages import STAGES
from segcore.pipeline.stages import Scope as Scope


@dataclass(frozen=True)
class Unkeyed:
    """An argument that cannot change a result, such as a limit, and so is in no cache key."""

    value: Any


@dataclass(frozen=True)
class Device:
    """The argument `device`. The cache key holds the hardware that it selects.

    Attributes:
        value: The setting, which the function receives: "auto", "cpu" or "cuda".
        uses_bfloat16: Whether the function computes in bfloat16 on processors that support it.
        has_cluster_gpu: Whether the step's cluster job requests a GPU.
    """

    value: str
    uses_bfloat16: bool = True
    has_cluster_gpu: bool = False


@dataclass(frozen=True)
class Dependencies:
    """An argument that is part of the cache key, but is not passed to the function.

    Attributes:
        files: Files that the function reads without receiving their paths.
        functions: Functions that it calls without importing their modules.
        libraries: The import names of the optional libraries that it uses.
    """

    files: tuple[Path, ...] = ()
    functions: tuple[FunctionReference, ...] = ()
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Step[Result]:
    """An immutable function call that has not been made yet. Steps compare by identity.

    Args:
        stage: The key in `STAGES` of the rule that runs it and caches its result, a dataclass of
            arrays. A step without a stage is cheap or large, and is recomputed where needed.
        function: A module-level function, usually imported by `defer_imports`.
        **arguments: Its keyword arguments. A step stands for its result, and a `Path` counts in
            the cache key by its content. The rest are settings: JSON values, `Unkeyed` or `Device`.

    Raises:
        ValueError: `stage` is not registered, or has another scope than this step.
    """

    stage: str | None
    function: FunctionReference | None
    _arguments: dict[str, Any]

    def __init__(
        self, stage: str | None, function: Callable[..., Result] | None, /, **arguments: Any
    ) -> None:
        reference = FunctionReference.from_function(function) if function else None
        object.__setattr__(self, "stage", stage)
        object.__setattr__(self, "function", reference)
        self._set_arguments(arguments)

    def _set_arguments(self, arguments: dict[str, Any]) -> None:
        object.__setattr__(self, "_arguments", arguments)
        if self.stage is None:
            return
        if self.stage not in STAGES:
            raise ValueError(f"Stage '{self.stage}' of {self.function} is not in STAGES.")
        if self.scope is not STAGES[self.stage].scope:
            raise ValueError(
                f"{self.function} has scope {self.scope.name}, but its stage '{self.stage}' "
                f"has scope {STAGES[self.stage].scope.name}."
            )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.function or self.settings} stage={self.stage}>"

    @cached_property
    def scope(self) -> Scope:
        """The narrowest of its parents' scopes. Only `AllTiles` and `AllImages` widen it."""
        return min((parent.scope for parent in self.parents.values()), default=Scope.SET)

    @property
    def arguments(self) -> Mapping[str, Any]:
        """All keyword arguments, as given."""
        return MappingProxyType(self._arguments)

    @cached_property
    def _parents(self) -> dict[str, Step]:
        return {name: value for name, value in self._arguments.items() if isinstance(value, Step)}

    @property
    def parents(self) -> Mapping[str, Step]:
        """The arguments that are steps."""
        return MappingProxyType(self._parents)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that are neither steps nor files, as JSON values."""
        return {
            name: value.value if isinstance(value, Unkeyed | Device) else value
            for name, value in self._arguments.items()
            if not isinstance(value, Step | Path | Dependencies)
        }

    @property
    def dependencies(self) -> Dependencies:
        """The argument of that type, or an empty one."""
        values = self._arguments.values()
        return next((value for value in values if isinstance(value, Dependencies)), Dependencies())

    @property
    def files(self) -> list[Path]:
        """The files whose content is part of its cache key."""
        paths = [value for value in self._arguments.values() if isinstance(value, Path)]
        return [*paths, *self.dependencies.files]

    @property
    def tile(self) -> EachTile:
        """The `EachTile` from which a step of tile scope descends."""
        return next(parent.tile for parent in self.parents.values() if parent.scope is Scope.TILE)

    def replace_arguments(self, **changes: Any) -> Self:
        """Return a step of the same type with other values for some arguments.

        Args:
            **changes: The new values. Without any, the step itself is returned.
        """
        if not changes:
            return self
        step = copy.copy(self)
        for cached_name in ("scope", "_parents"):
            vars(step).pop(cached_name, None)
        step._set_arguments(self._arguments | changes)
        return step

    def iter_ancestors(self) -> Iterator[Step]:
        """Yield the image's steps that this one depends on, then itself. Shared ones repeat."""
        for parent in self._parents.values():
            yield from parent.iter_ancestors()
        yield self

    def load_function(self) -> Callable[..., Result]:
        """Import and return its function."""
        assert self.function, f"{self} has no function; its result must be supplied"
        return self.function.load_function()

    def call(self, results: Mapping[str, Any]) -> Result:
        """Call its function.

        Args:
            results: The result of each of `parents` under the same name, and any argument that
                only the caller knows, such as an export's `path`.
        """
        paths = {name: value for name, value in self._arguments.items() if isinstance(value, Path)}
        return self.load_function()(**(paths | self.settings | dict(results)))


class Source(Step):
    """An input file that each image has. Use `get_source`, so that a name has one instance."""

    scope = Scope.IMAGE

    def __init__(self, name: str) -> None:
        super().__init__(None, None, name=name)

    @property
    def name(self) -> str:
        """Its key in the journal and in run.json."""
        return self._arguments["name"]

    def __reduce__(self) -> Any:
        return get_source, (self.name,)


class Editable(Step):
    """A run's label layer or, for an image whose label file is edited, the layer in that file.

    It has the signature of `template`, and only an edited image's cache keys cover the file. The
    descendants of both steps therefore share their artifacts wherever there is no edit.

    Args:
        function: Reads the edited file. It is called with `source`, the path, and `template`.
        run_name: The name of the run.
        template: The step that gives the run's own layer.

    Attributes:
        name: The key of the edited file among an image's sources.
    """

    name: str

    def __init__(self, function: Callable[..., Any], run_name: str, template: Step) -> None:
        super().__init__(None, function, template=template)
        object.__setattr__(self, "name", format_edit_name(run_name))

    @property
    def template(self) -> Step:
        """The step that gives the run's own layer."""
        return self._arguments["template"]


def format_edit_name(run_name: str) -> str:
    """Return the key of the edited label file of `run_name` among an image's sources."""
    return f"edited {run_name}"


class EachTile(Step):
    """One item of `tiles` in the result of the step `grid`. Its descendants run for each tile."""

    scope = Scope.TILE

    def __init__(self, grid: Step) -> None:
        super().__init__(None, None, grid=grid)

    @property
    def grid(self) -> Step:
        """The step whose result lists the tiles."""
        return self._arguments["grid"]

    @property
    def tile(self) -> EachTile:
        return self


class AllTiles(Step):
    """A lazy sequence of (tile, the result of the step `per_tile`), in the grid's order."""

    scope = Scope.IMAGE

    def __init__(self, per_tile: Step) -> None:
        super().__init__(None, None, per_tile=per_tile)

    @property
    def per_tile(self) -> Step:
        """The step of tile scope whose results it gathers."""
        return self._arguments["per_tile"]


class AllImages(Step):
    """A lazy iterable of (the image file's SHA-256, *the results of `per_image`), in name order.

    Images that lack a required source, such as the ground truth, are omitted.

    Args:
        skip_failed: Whether to omit images that failed in an earlier stage. Otherwise they stop
            the run, as any other failure here does.
        max_images: The maximum number of images. Those with the lowest hashes are taken.
        **per_image: The steps of image scope whose results it gathers.
    """

    scope = Scope.SET

    def __init__(
        self, *, skip_failed: bool = False, max_images: int | None = None, **per_image: Step
    ) -> None:
        super().__init__(None, None, skip_failed=skip_failed, max_images=max_images, **per_image)

    def iter_ancestors(self) -> Iterator[Step]:
        yield self


@cache
def get_source(name: str) -> Source:
    """Return the one `Source` called `name`, also when a job unpickles the plan."""
    return Source(name)


IMAGE = get_source("image")
GROUND_TRUTH = get_source("truth")
EXAMPLES = get_source("examples")


def compute_step[Result](step: Step[Result], results: dict[Step, Any]) -> Result:
    """Compute one image's step in memory.

    Args:
        step: A step that does not depend on `AllImages`.
        results: The value of each source. The results of `step` and its ancestors are added.
    """
    if step in results:
        return results[step]
    if isinstance(step, Editable):  # only the workflow has edited files
        results[step] = compute_step(step.template, results)
    elif isinstance(step, AllTiles):
        results[step] = _compute_tiles(step.per_tile, results)
    else:
        inputs = {name: compute_step(parent, results) for name, parent in step.parents.items()}
        results[step] = step.call(inputs)
    return results[step]


def _compute_tiles(step: Step, results: dict[Step, Any]) -> LazySequence:
    """Compute what all tiles share now, and each tile's result on first access."""
    for ancestor in step.iter_ancestors():
        if ancestor.scope is Scope.TILE:
            for parent in ancestor.parents.values():
                if parent.scope > Scope.TILE:
                    compute_step(parent, results)
    tiles = results[step.tile.grid].tiles

    @cache
    def compute_tile(index: int) -> tuple[Any, Any]:
        return tiles[index], compute_step(step, results | {step.tile: tiles[index]})

    return LazySequence(len(tiles), compute_tile)


def requires_gpu(step: Step) -> bool:
    """Return whether `step`, or a parent that its job computes with it, has the device "cuda".

    Args:
        step: Any step.
    """
    return any(
        value.value == "cuda"
        if isinstance(value, Device)
        else isinstance(value, Step) and value.stage is None and requires_gpu(value)
        for value in step.arguments.values()
    )
