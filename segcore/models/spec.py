"""What a model file declares about its network, and the registry of architectures."""

from collections.abc import Mapping
from dataclasses import dataclass

TARGET_DIAMETER = 24  # working pixels; the object diameter to which images are rescaled
_MAX_HALO = 1024  # working pixels
_DIAMETER_RANGE = (4, 256)  # working pixels


@dataclass(frozen=True)
class ModelSpec:
    """A model's architecture and the geometry of its input. Lengths are in working pixels.

    Attributes:
        architecture: A key of `ARCHITECTURES`.
        input_channels: The number of channels that the network takes.
        stride: The network's coarsest stride. Tiles are aligned to it, so that a pixel gets the
            same prediction in every tile that contains it.
        halo: The context added to each edge of a tile, a multiple of `stride`.
        whole_image_halo: The same in whole-image mode, in which regions are larger.
        target_diameter: The diameter to which objects are rescaled before inference.
    """

    architecture: str
    input_channels: int
    stride: int = 32
    halo: int = 128
    whole_image_halo: int = 256
    target_diameter: float = TARGET_DIAMETER


@dataclass(frozen=True)
class NetworkDefinition:
    """One network, as an ONNX graph and as the PyTorch module that it is exported from.

    Attributes:
        graph: The stem of its file in `graphs/`, and its key in `graphs/shapes.json`.
        module_class: "module:Class" in `architectures/`. It is text so that PyTorch stays optional.
        example_shape: The input shape to trace for export. None if it runs only in PyTorch.
        arguments: The positional arguments of the class.
    """

    graph: str
    module_class: str
    example_shape: tuple[int, ...] | None
    arguments: tuple[int, ...] = ()


@dataclass(frozen=True)
class Architecture:
    """The networks that a model file holds weights for.

    Attributes:
        method: The method that accepts such a model.
        default_spec: The spec of a newly trained model, and of files of formats 1 and 2.
        networks: The definition of each submodule, by its name in the file.
        encoder_submodule: The submodule that was fitted to a pretrained encoder, if any.
        prefers_gpu: Whether `device: auto` runs the submodule "network" on a GPU. For a small
            network, starting PyTorch and CUDA takes longer than inference on the CPU.
    """

    method: str
    default_spec: ModelSpec
    networks: Mapping[str, NetworkDefinition]
    encoder_submodule: str | None = None
    prefers_gpu: bool = False


def _define_scorer(graph: str, feature_count: int) -> NetworkDefinition:
    return NetworkDefinition(graph, "modules:Scorer", (5, feature_count), (feature_count,))


_BOUNDARY_UNET = NetworkDefinition("boundaries", "modules:BoundaryNet", (1, 8, 67, 99))
_PAIR_SCORER = _define_scorer("learned_pairs", 85)

# Model files store these names. A network that changes needs a new entry and a new graph.
ARCHITECTURES = {
    architecture.default_spec.architecture: architecture
    for architecture in (
        Architecture(
            "survey",
            ModelSpec("size_unet", input_channels=4),
            {"network": NetworkDefinition("survey", "modules:SurveyNet", (1, 4, 64, 96))},
        ),
        Architecture(
            "objects",
            ModelSpec("object_unet", input_channels=4, halo=64, whole_image_halo=64),
            {
                "network": NetworkDefinition("objects", "modules:ObjectNet", (1, 4, 64, 96)),
                "scorer": _define_scorer("object_pairs", 45),
                "confidence": _define_scorer("confidence", 17),
            },
        ),
        Architecture(
            "objects",
            ModelSpec("flow_unet", input_channels=3, halo=64, whole_image_halo=64),
            {"network": NetworkDefinition("flows", "flow_net:FlowNet", (1, 3, 64, 96))},
        ),
        Architecture(
            "learned",
            ModelSpec("boundary_unet", input_channels=8),
            {"network": _BOUNDARY_UNET, "scorer": _PAIR_SCORER},
        ),
        Architecture(
            "deep",
            ModelSpec("sam2_decoder", input_channels=8),
            {
                "decoder": NetworkDefinition("decoder", "modules:Decoder", None),
                "scorer": _PAIR_SCORER,
            },
            encoder_submodule="decoder",
        ),
        Architecture(
            "deep",
            ModelSpec("vit_projection", input_channels=8),
            {"network": _BOUNDARY_UNET, "scorer": _define_scorer("deep_pairs", 100)},
            encoder_submodule="projection",
        ),
    )
}

# The graphs of all architectures, by name.
NETWORKS = {
    network.graph: network
    for architecture in ARCHITECTURES.values()
    for network in architecture.networks.values()
}


def validate_spec(spec: ModelSpec) -> None:
    """Check that a spec from a file is consistent with its architecture.

    Args:
        spec: A spec whose `architecture` is registered.

    Raises:
        ValueError: If a value contradicts the network or is out of range.
    """
    default = ARCHITECTURES[spec.architecture].default_spec
    halos = spec.halo, spec.whole_image_halo
    if not all(type(value) is int for value in (spec.stride, spec.input_channels, *halos)):
        raise ValueError("stride, input_channels and the halos must be integers")
    if (spec.stride, spec.input_channels) != (default.stride, default.input_channels):
        raise ValueError(f"stride and input_channels do not match {spec.architecture}")
    if any(halo % spec.stride or not 0 < halo <= _MAX_HALO for halo in halos):
        raise ValueError(f"a halo must be a multiple of the stride, up to {_MAX_HALO}")
    if not _DIAMETER_RANGE[0] <= spec.target_diameter <= _DIAMETER_RANGE[1]:
        raise ValueError(f"target_diameter must be in the range {_DIAMETER_RANGE}")
