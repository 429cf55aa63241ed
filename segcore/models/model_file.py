"""The model file: a NumPy archive of plain arrays. docs/fitting.md specifies its layout."""

import json
import math
import re
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from segcore.core.errors import UsageError
from segcore.core.metadata import ImageMetadata
from segcore.io.archives import read_arrays, wrap_archive_errors
from segcore.models.model import INSTANCE_PREFIX, Model
from segcore.models.onnx_runtime import Weights, read_weight_shapes
from segcore.models.spec import ARCHITECTURES, ModelSpec, validate_spec

FORMAT = 3
# The projection maps the features of ENCODER_LAYERS transformer layers to AFFINITY_SIZE values.
AFFINITY_SIZE, ENCODER_LAYERS = 32, 4

# Format 2 stores only the method. For `deep` on a vision transformer, see `_migrate_format_2`.
_FORMAT_2_ARCHITECTURES = {
    "survey": "size_unet",
    "objects": "object_unet",
    "learned": "boundary_unet",
    "deep": "sam2_decoder",
}

type _Arrays = dict[str, np.ndarray]


def write_model(path: Path, model: Model) -> None:
    """Write a model in the current format. Convolutional weights are rounded to float16.

    Args:
        path: The file to create or overwrite.
        model: The model, with all submodules of its architecture.
    """
    arrays = {
        f"{submodule}/{name}": array.astype(_get_storage_dtype(submodule, name))
        for submodule, weights in model.submodules.items()
        for name, array in weights.items()
    }
    region_size = math.nan if model.region_size == "auto" else model.region_size or 0
    band_sets = [bands.get_metadata_fields() for bands in model.band_sets]
    arrays |= {
        "format": np.array(FORMAT),
        "method": np.array(model.method),
        "spec": np.array(json.dumps(asdict(model.spec))),
        "hashes": np.array(sorted(model.hashes), "S64"),
        "cut": np.array(model.cut, float),
        "region_size": np.array(region_size),
        "pixel_size": np.array(model.pixel_size, float),
        "band_sets": np.array(json.dumps(band_sets)),
    }
    with path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def read_model(path: Path, method: str | None = None) -> Model:
    """Read and validate a model file of any format. The result is cached and must not be mutated.

    Args:
        path: The model file.
        method: If given, the method that the model must have been fitted for.

    Raises:
        UsageError: If the file is missing, damaged, too new, or for another method.
    """
    message = (
        f"{path} is damaged, or is not a segcore model of format {FORMAT} or earlier. "
        "Make one with `segcore fit`, or set `model` to null."
    )
    try:
        with wrap_archive_errors(path, "model", message):
            status = path.stat()
            model = _read_cached(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except NotImplementedError as error:  # an unknown architecture, or zip compression method
        raise UsageError(
            f"{path} needs a feature that this version of segcore lacks: {error}. "
            "Upgrade segcore, or set `model` to null."
        ) from None
    if method not in (None, model.method):
        raise UsageError(f"{path} is a model for `{model.method}`, not for `{method}`.")
    return model


def read_training_hashes(path: Path) -> set[str]:
    """Return the hexadecimal SHA-256 of each image file that a model was fitted on.

    Args:
        path: The model file.
    """
    return set(read_model(path).hashes)


def _get_storage_dtype(submodule: str, name: str) -> type[np.floating]:
    is_convolutional = submodule.endswith(("network", "decoder")) and name != "signature"
    return np.float16 if is_convolutional else np.float32


@lru_cache(maxsize=6)
def _read_cached(path: Path, _stat_signature: tuple[int, ...]) -> Model:
    arrays = read_arrays(path)
    if arrays["format"] == 1:
        arrays = _migrate_format_1(arrays)
    if arrays["format"] == 2:
        arrays = _migrate_format_2(arrays)
    if arrays["format"] != FORMAT:
        raise ValueError("unsupported format")

    spec_fields = json.loads(str(arrays["spec"]))
    if spec_fields["architecture"] not in ARCHITECTURES:
        raise NotImplementedError(f"the architecture {spec_fields['architecture']!r}")
    size = float(arrays["region_size"])
    region_size: float | Literal["auto"] | None = "auto" if math.isnan(size) else size or None
    model = Model(
        spec=ModelSpec(**spec_fields),
        submodules=_group_weights(arrays),
        hashes=frozenset(arrays["hashes"].astype(str).tolist()),
        cut=float(arrays["cut"]),
        region_size=region_size,
        pixel_size=float(arrays["pixel_size"]),
        band_sets=tuple(ImageMetadata(**bands) for bands in json.loads(str(arrays["band_sets"]))),
    )
    validate_spec(model.spec)
    shapes = {
        submodule: {name: array.shape for name, array in weights.items()}
        for submodule, weights in model.submodules.items()
    }
    if shapes != _get_expected_shapes(model) or model.method != str(arrays["method"]):
        raise ValueError("the weights or the method do not match the architecture")
    return model


def _group_weights(arrays: _Arrays) -> dict[str, Weights]:
    """Group the arrays named "submodule/name" by submodule, as float32."""
    submodules: dict[str, Weights] = {}
    for key, array in arrays.items():
        if "/" in key:
            submodule, name = key.split("/")
            weight = array.astype(np.float32, order="C")
            if not np.isfinite(weight).all():
                raise ValueError(f"{key} is not finite")
            submodules.setdefault(submodule, {})[name] = weight
    return submodules


def _get_expected_shapes(model: Model) -> dict[str, dict[str, tuple[int, ...]]]:
    networks = model.architecture.networks
    shapes = {name: dict(read_weight_shapes(network.graph)) for name, network in networks.items()}
    if encoder_submodule := model.architecture.encoder_submodule:
        signature_size = len(model.signature)
        if not signature_size:
            raise ValueError("the encoder's signature is missing")
        if encoder_submodule == "projection":
            shapes["projection"] = {"affinity": (AFFINITY_SIZE, ENCODER_LAYERS * signature_size)}
        shapes[encoder_submodule]["signature"] = (signature_size,)
    if model.has_instance_modules:
        shapes |= {INSTANCE_PREFIX + name: shapes[name] for name in networks}
    return shapes


def _migrate_format_2(arrays: _Arrays) -> _Arrays:
    """Add the spec that format 2 implies, an unknown pixel size, and no restriction on bands."""
    architecture = _FORMAT_2_ARCHITECTURES[str(arrays["method"])]
    if "projection/affinity" in arrays:
        architecture = "vit_projection"
    return arrays | {
        "format": np.array(3),
        "spec": np.array(json.dumps(asdict(ARCHITECTURES[architecture].default_spec))),
        "pixel_size": np.array(0),
        "band_sets": np.array("[]"),
    }


def _migrate_format_1(arrays: _Arrays) -> _Arrays:
    """Embed the weights in format 2's wider network, with zeros in the additional channels."""
    migrated = {
        "format": np.array(2),
        "method": np.array("deep" if "projection/affinity" in arrays else "learned"),
        "cut": np.array(0),
        "region_size": np.array(0),
    }
    for key, array in arrays.items():
        layer = re.fullmatch(r"(network|scorer)/(?!centre|spread)([a-z]+)(\d?)(_bias)?", key)
        if not layer:
            migrated.setdefault(key, array)
            continue
        submodule, name, level, bias = layer.groups()
        if name == "down" and not bias:  # format 1 has the eight input channels last
            array = np.roll(array, 8, axis=1)
        if level:
            index = int(level) - 1 if name in ("down", "up") else int(level)
            name = f"{name.replace('layer', 'layers')}.{index}"
        name += ".bias" if bias else ".weight"
        if submodule == "network":
            sizes = zip(read_weight_shapes("boundaries")[name], array.shape, strict=True)
            array = np.pad(array, [(0, new_size - old_size) for new_size, old_size in sizes])
        migrated[f"{submodule}/{name}"] = array
    return migrated
