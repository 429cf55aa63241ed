"""The `features` stage of `deep`: run a pretrained encoder on a tile."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from segcore.core.blas import limit_blas_threads
from segcore.core.errors import UsageError
from segcore.methods.learned.encoder_features import EncoderFeatures, reduce_features
from segcore.methods.learned.input_channels import compute_input_channels
from segcore.methods.model_based.tile_input import TileInput
from segcore.models.devices import resolve_device
from segcore.models.model import Model
from segcore.models.model_file import read_model
from segcore.models.predictor import Predictor
from segcore.preprocessing.colour import lab_to_rgb
from segcore.preprocessing.resampling import interpolate_channels
from segcore.tiling.grid import TileGrid

if TYPE_CHECKING:
    from segcore.models.architectures.encoders import Encoder

SAM, DINO = "facebook/sam2.1-hiera-tiny", "facebook/dinov2-small"
_REVISIONS = {
    SAM: "de431c4043854a71d8101e17995dfe596bf101a5",
    DINO: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}

# SAM 2 was trained on large images, and finds finer boundaries in an upsampled one.
UPSAMPLING_FACTOR = 1.25
STRIDE = 32  # of its coarsest stage
_TARGET_PATCH_COUNT = 800  # of a vision transformer, for a photo; a larger image gets more
_PATCH_SIZE_RANGE = (8, 20)  # working pixels
# Attention is quadratic in the area, so a window's edge has at most this many patches or strides.
_MAX_WINDOW_PATCHES, _MAX_WINDOW_STRIDES = 40, 28
_IMAGENET_MEAN, _IMAGENET_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], "f4")


def encode_tile(
    tile_input: TileInput, grid: TileGrid, encoder: str, model_path: Path, device: str
) -> EncoderFeatures:
    """Compute a tile's encoder features, which are empty for an empty tile.

    Args:
        tile_input: The tile's pixels.
        grid: The tile grid.
        encoder: The setting `encoder`: "auto", a directory, or a name on the Hugging Face hub.
        model_path: A model file for `deep`.
        device: "cpu", "cuda", or "auto" for a GPU if one works.

    Raises:
        UsageError: If the model was fitted with another encoder.
    """
    model = read_model(model_path, "deep")
    name = resolve_encoder_name(encoder, model)
    network = load_encoder(name, device)
    if model.signature != tuple(network.signature):
        raise UsageError(
            f"The model {model_path} was fitted with another encoder than '{name}'. "
            "Set `encoder` to auto, or to the one it was fitted with. "
            "For a SAM 2 encoder, `segcore fit` can make a model."
        )
    if tile_input.is_empty:
        return EncoderFeatures()
    lab = tile_input.compute_working_channels()[0]
    if model.spec.architecture == "sam2_decoder":
        decoder_model = model.select_mode(grid.is_object_mode)
        return predict_with_decoder(lab, network, decoder_model, device)
    features = extract_patch_features(lab, network, device, math.prod(grid.working_shape))
    with limit_blas_threads():
        return reduce_features(features, model.submodules["projection"]["affinity"])


def resolve_encoder_name(setting: str, model: Model) -> str:
    """Return the encoder's directory or hub name.

    Args:
        setting: The setting `encoder`. "auto" selects the default for the model's architecture.
        model: The model.
    """
    if setting != "auto":
        return setting
    return DINO if model.spec.architecture == "vit_projection" else SAM


def load_encoder(name: str, device: str) -> Encoder:
    """Load an encoder, at its pinned revision if it has one. The result is cached.

    Args:
        name: A directory, or a name on the Hugging Face hub.
        device: "cpu", "cuda", or "auto" for a GPU if one works.
    """
    if not (find_spec("torch") and find_spec("transformers")):
        raise UsageError(
            "`deep` needs PyTorch and Transformers. Install them with `make install EXTRAS=deep`."
        )
    from segcore.models.architectures.encoders import load_pretrained_encoder

    return load_pretrained_encoder(name, _REVISIONS.get(name, "main"), resolve_device(device))


def is_downloaded(name: str) -> bool:
    """Return whether the hub's cache has the encoder `name`, without the seconds to load it."""
    try:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(name, "model.safetensors", revision=_REVISIONS.get(name))
    except ImportError, ValueError:  # the extra is missing, or `name` is not a hub name
        return False
    return isinstance(path, str)


def predict_with_decoder(
    lab: np.ndarray, backbone: Encoder, model: Model, device: str
) -> EncoderFeatures:
    """Predict `BoundaryNet`'s outputs with SAM 2's backbone and a decoder.

    Args:
        lab: (3, height, width) channels in Lab units.
        backbone: SAM 2's backbone.
        model: The model that holds the decoder, with its mode selected.
        device: "cpu", "cuda", or "auto" for a GPU if one works.

    Returns:
        Boundary logits at half resolution, and an embedding at a lower one.
    """
    predictor = Predictor.from_module(_attach_decoder(backbone, model), device)
    rows, columns = (max(2, round(UPSAMPLING_FACTOR * size / STRIDE)) for size in lab.shape[1:])
    upsampled = interpolate_channels(lab, (rows * STRIDE, columns * STRIDE))
    inputs = normalise_rgb(upsampled), compute_input_channels(upsampled)
    logits, embedding = _predict_in_windows(
        predictor, inputs, (rows, columns), _MAX_WINDOW_STRIDES, halo=2
    )
    half_shape = (lab.shape[1] + 1) // 2, (lab.shape[2] + 1) // 2
    return EncoderFeatures(
        logits=interpolate_channels(logits, half_shape).astype(np.float16),
        embedding=embedding.astype(np.float16),
    )


def extract_patch_features(
    lab: np.ndarray, transformer: Any, device: str, image_pixel_count: int
) -> np.ndarray:
    """Run a vision transformer on a tile.

    Args:
        lab: (3, height, width) channels in Lab units.
        transformer: A `VisionTransformer`.
        device: "cpu", "cuda", or "auto" for a GPU if one works.
        image_pixel_count: The working pixels in the whole plane, which determine the patch size.

    Returns:
        (rows, columns, layers, features) float32 array.
    """
    working_size = np.clip(np.sqrt(image_pixel_count / _TARGET_PATCH_COUNT), *_PATCH_SIZE_RANGE)
    rows, columns = (max(2, round(size / working_size)) for size in lab.shape[1:])
    shape = rows * transformer.patch_size, columns * transformer.patch_size
    inputs = [interpolate_channels(normalise_rgb(lab), shape)]
    (features,) = _predict_in_windows(
        Predictor.from_module(transformer, device), inputs, (rows, columns), _MAX_WINDOW_PATCHES, 0
    )
    return features.transpose(2, 3, 0, 1)


def normalise_rgb(lab: np.ndarray) -> np.ndarray:
    """Convert `lab`, of shape (3, height, width), to RGB standardised by ImageNet's statistics."""
    return ((lab_to_rgb(lab) - _IMAGENET_MEAN) / _IMAGENET_STD).transpose(2, 0, 1)


@lru_cache(maxsize=4)
def _attach_decoder(backbone: Encoder, model: Model) -> Any:
    from segcore.models.architectures.encoders import EncoderDecoder

    return EncoderDecoder(backbone, model.submodules["decoder"])


def _predict_in_windows(
    predictor: Predictor,
    inputs: Sequence[np.ndarray],
    grid_shape: tuple[int, int],
    max_size: int,
    halo: int,
) -> list[np.ndarray]:
    """Run a network on equally sized windows of a grid, and concatenate their interiors.

    The last two axes of each input and output span the grid. `max_size` and `halo` are in cells.
    """

    def crop_cells(array: np.ndarray, column_count: int, rows: range, columns: range) -> np.ndarray:
        size = array.shape[-1] // column_count
        row_slice = slice(rows.start * size, rows.stop * size)
        return array[..., row_slice, columns.start * size : columns.stop * size]

    strips = []
    for rows, inner_rows in _iter_window_spans(grid_shape[0], max_size, halo):
        interiors = []
        for columns, inner_columns in _iter_window_spans(grid_shape[1], max_size, halo):
            crops = [crop_cells(array, grid_shape[1], rows, columns) for array in inputs]
            outputs = predictor.predict_maps(*crops)
            interiors.append(
                [crop_cells(output, len(columns), inner_rows, inner_columns) for output in outputs]
            )
        strips.append([np.concatenate(arrays, axis=-1) for arrays in zip(*interiors, strict=True)])
    return [np.concatenate(arrays, axis=-2) for arrays in zip(*strips, strict=True)]


def _iter_window_spans(cell_count: int, max_size: int, halo: int) -> Iterator[tuple[range, range]]:
    """Yield each window's cells along one axis, and its interior relative to its start."""
    window_count = max(1, math.ceil((cell_count - 2 * halo) / (max_size - 2 * halo)))
    size = min(cell_count, math.ceil((cell_count - 2 * halo) / window_count) + 2 * halo)
    starts = [(cell_count - size) * i // max(window_count - 1, 1) for i in range(window_count)]
    seams = [0, *((first + size + second) // 2 for first, second in pairwise(starts)), cell_count]
    for start, (first, last) in zip(starts, pairwise(seams), strict=True):
        yield range(start, start + size), range(first - start, last - start)
