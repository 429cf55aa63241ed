"""A model in memory: its spec, its weights and its calibration."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

from segcore.core.metadata import ImageMetadata
from segcore.models.devices import resolve_device
from segcore.models.onnx_runtime import Weights
from segcore.models.predictor import Predictor
from segcore.models.spec import ARCHITECTURES, Architecture, ModelSpec

# `learned` and `deep` may have a second set of submodules for object mode, under this prefix. A
# network that is trained on the faint borders between objects also detects them in a photo's noise.
INSTANCE_PREFIX = "things_"


@dataclass(frozen=True, eq=False)
class Model:
    """The content of a model file.

    Attributes:
        spec: The architecture and the geometry of its input.
        submodules: The float32 weights of each of the architecture's networks, and the
            "projection" of a vision transformer's features.
        hashes: The SHA-256 of each training image's file.
        cut: The logit that corresponds to `detail: 0.5`.
        region_size: The value that replaces `region_size: auto`: a diameter in source pixels,
            None for whole-image mode, or "auto" to estimate it for each image.
        pixel_size: The pixel size in µm at which a numeric `region_size` holds, or 0 if unknown.
        band_sets: The band selections that it was fitted on. If empty, it accepts any bands.
    """

    spec: ModelSpec
    submodules: dict[str, Weights]
    hashes: frozenset[str] = field(default_factory=frozenset)
    cut: float = 0
    region_size: float | Literal["auto"] | None = "auto"
    pixel_size: float = 0
    band_sets: tuple[ImageMetadata, ...] = ()

    @classmethod
    def from_architecture(cls, architecture: str, submodules: dict[str, Weights]) -> Self:
        """Create an uncalibrated model with an architecture's default spec.

        Args:
            architecture: A key of `ARCHITECTURES`.
            submodules: The weights, which may be incomplete during training.
        """
        return cls(ARCHITECTURES[architecture].default_spec, submodules)

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.spec.architecture]

    @property
    def method(self) -> str:
        return self.architecture.method

    @property
    def signature(self) -> tuple[float, ...]:
        """The fingerprint of the encoder that it was fitted with, or () if it has none."""
        weights = self.submodules.get(self.architecture.encoder_submodule or "")
        return tuple(weights["signature"]) if weights else ()

    @property
    def has_instance_modules(self) -> bool:
        """Whether it has a second set of submodules, for object mode."""
        return INSTANCE_PREFIX + "scorer" in self.submodules

    @property
    def scorer(self) -> Predictor:
        """Predicts whether two adjacent regions are distinct. It is too small to need a GPU."""
        return self._get_predictor("scorer", "cpu")

    @property
    def confidence(self) -> Predictor:
        """Predicts whether a region is exactly one object. It is too small to need a GPU."""
        return self._get_predictor("confidence", "cpu")

    def get_network(self, device: str = "cpu") -> Predictor:
        """Return the predictor of the convolutional network.

        Args:
            device: "cpu", "cuda", or "auto" for a working GPU if the architecture prefers one.
        """
        if device == "auto" and not self.architecture.prefers_gpu:
            device = "cpu"
        return self._get_predictor("network", resolve_device(device))

    def select_mode(self, object_mode: bool) -> Self:
        """Return the model with the submodules for a mode under their unprefixed names.

        Args:
            object_mode: True for objects, False for whole-image mode. A model that has no
                submodules for objects uses the same ones in both modes.
        """
        return self._object_mode_model if object_mode else self

    @cached_property
    def _object_mode_model(self) -> Self:
        overrides = {
            name.removeprefix(INSTANCE_PREFIX): weights
            for name, weights in self.submodules.items()
            if name.startswith(INSTANCE_PREFIX)
        }
        return replace(self, submodules=self.submodules | overrides)

    @cached_property
    def _predictors(self) -> dict[tuple[str, str], Predictor]:
        return {}

    def _get_predictor(self, submodule: str, device: str) -> Predictor:
        key = submodule, device
        if key not in self._predictors:
            graph = self.architecture.networks[submodule].graph
            predictor = Predictor.from_weights(graph, self.submodules[submodule], device)
            # Threads must agree on one predictor, or their inputs cannot share a GPU batch.
            self._predictors.setdefault(key, predictor)
        return self._predictors[key]
