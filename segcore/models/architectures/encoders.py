"""Pretrained encoders: SAM 2's image backbone, and vision transformers like DINOv2."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AttentionInterface, AutoModel
from transformers.utils import logging

from segcore.core.errors import UsageError
from segcore.models.architectures.modules import Decoder, load_weights
from segcore.models.devices import has_bfloat16, limit_torch_threads
from segcore.models.model_file import ENCODER_LAYERS

_MATMUL_ATTENTION = "segcore_matmul"  # its name in Transformers' registry


class Encoder(nn.Module):
    """A frozen network whose features are layer-normalised, with rows and columns as the last axes.

    Args:
        network: The Transformers model.
        signature: A small weight tensor of `network`.
    """

    architecture: str  # of the models that take these features

    def __init__(self, network: Any, signature: Tensor) -> None:
        super().__init__()
        self.network = network
        # A few weights that identify this encoder, wherever it is stored.
        self.signature = signature.detach().float().numpy().ravel().copy()

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Encode `pixels`, a (batch, 3, height, width) tensor of standardised RGB values."""
        outputs = self._extract_features(pixels.to(self.network.dtype))
        normalised = (
            nn.functional.layer_norm(features, features.shape[-1:]) for features in outputs
        )
        return tuple(features.movedim((1, 2), (-2, -1)) for features in normalised)

    def _extract_features(self, pixels: Tensor) -> list[Tensor]:
        """Return tensors of shape (batch, rows, columns, ..., channels)."""
        raise NotImplementedError


class Backbone(Encoder):
    """SAM 2's Hiera (Ravi et al., 2024). It outputs four stages, at strides 4 to 32."""

    architecture = "sam2_decoder"

    def __init__(self, network: Any) -> None:
        super().__init__(network, network.patch_embed.projection.bias)

    def _extract_features(self, pixels: Tensor) -> list[Tensor]:
        return self.network(pixels).intermediate_hidden_states


class VisionTransformer(Encoder):
    """Outputs patch features at evenly spaced depths: (batch, layers, width, rows, columns)."""

    architecture = "vit_projection"

    def __init__(self, network: Any) -> None:
        super().__init__(network, network.embeddings.cls_token)
        self.patch_size: int = network.config.patch_size

    def _extract_features(self, pixels: Tensor) -> list[Tensor]:
        rows, columns = (size // self.patch_size for size in pixels.shape[2:])
        states = self.network(pixels, output_hidden_states=True).hidden_states
        depths = np.linspace(0, len(states) - 1, ENCODER_LAYERS + 1).astype(int)[1:]
        tokens = torch.stack([states[depth][:, -rows * columns :] for depth in depths], dim=2)
        return [tokens.unflatten(1, (rows, columns))]


class EncoderDecoder(nn.Module):
    """A backbone and its decoder as one module, so that the stages never leave the device.

    Args:
        backbone: SAM 2's backbone.
        weights: The state dict of the `Decoder`.
    """

    @limit_torch_threads()
    def __init__(self, backbone: Encoder, weights: dict[str, np.ndarray]) -> None:
        super().__init__()
        self.backbone, self.decoder = backbone, Decoder()
        load_weights(self.decoder, weights)
        self.decoder.to(backbone.network.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor, input_channels: Tensor) -> tuple[Tensor, Tensor]:
        """Predict boundary logits and an embedding.

        Args:
            pixels: (batch, 3, height, width) standardised RGB values.
            input_channels: (batch, 8, height / 2, width / 2), from `compute_input_channels`.
        """
        stages = self.backbone(pixels)
        return self.decoder(input_channels.to(stages[0].dtype), *stages)


@cache
@limit_torch_threads()
def load_pretrained_encoder(name: str, revision: str, device: str) -> Encoder:
    """Load an encoder with the fastest dtype and attention for a device. The result is cached.

    Args:
        name: A directory, or a repository on the Hugging Face hub.
        revision: The repository's commit or branch.
        device: A result of `resolve_device`.

    Raises:
        UsageError: If the checkpoint is unreadable, incomplete, or of an unsupported type.
    """
    use_bfloat16 = has_bfloat16(device)
    attention = "sdpa"
    if use_bfloat16 and device == "cpu":
        AttentionInterface.register(_MATMUL_ATTENTION, _compute_attention)
        attention = _MATMUL_ATTENTION
    with _silence_transformers():
        network, loading_info = _load_checkpoint(name, revision, attention)
    backbone: Any = getattr(getattr(network, "vision_encoder", None), "backbone", None)
    encoder: Encoder
    if backbone and tuple(getattr(backbone.config, "embed_dim_per_stage", ())) == Decoder.STAGES:
        _check_weights(name, loading_info, ("vision_encoder.backbone.",))
        encoder = Backbone(backbone)
    elif hasattr(getattr(network, "embeddings", None), "cls_token"):
        modules = (module for module, _ in network.named_children() if module != "pooler")
        _check_weights(name, loading_info, tuple(f"{module}." for module in modules))
        encoder = VisionTransformer(network)
    else:
        raise UsageError(
            f"The encoder '{name}' is neither SAM 2, tiny or small, "
            "nor a vision transformer like DINOv2."
        )
    return encoder.to(torch.bfloat16 if use_bfloat16 else torch.float32).eval()


def _check_weights(name: str, loading_info: dict[str, Any], prefixes: tuple[str, ...]) -> None:
    """Reject a checkpoint that does not fill the modules in use, whose keys have `prefixes`.

    Transformers initialises missing and mismatched weights at random.
    """
    keys_by_problem = {
        "missing": loading_info["missing_keys"],
        "of the wrong shape": [key for key, *_ in loading_info["mismatched_keys"]],
        "unexpected": loading_info["unexpected_keys"],
    }
    for problem, keys in keys_by_problem.items():
        # The mask token serves only pretraining.
        if used_keys := [
            key for key in keys if key.startswith(prefixes) and "mask_token" not in key
        ]:
            raise UsageError(
                f"The checkpoint of the encoder '{name}' does not match its config.json. "
                f"Weights that are {problem}: {len(used_keys)}, such as {min(used_keys)}. "
                "Download or save the encoder again."
            )


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hide its progress bars, and its warnings about video settings that no user can change."""
    verbosity = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda tqdm, args, kw: tqdm(*args, **kw | {"disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _load_checkpoint(name: str, revision: str, attention: str) -> tuple[Any, dict[str, Any]]:
    """Return the network and its loading report. It is downloaded only if it is not cached."""
    options: Any = {"revision": revision, "attn_implementation": attention}
    options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}  # see _check_weights
    for offline in (True, False):
        try:
            return AutoModel.from_pretrained(name, local_files_only=offline, **options)
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            reason = str(error).partition("\n")[0].rstrip(".")
    raise UsageError(
        f"Cannot load the encoder '{name}' from a directory or the hub: {reason}. If offline, "
        "set `encoder` to a directory with its config.json and its complete model.safetensors."
    )


def _compute_attention(
    _: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *_mask: Any,
    scaling: float,
    **_options: Any,
) -> tuple[Tensor, None]:
    # In bfloat16 on a CPU, PyTorch's fused attention takes twice as long as these products.
    return ((query * scaling @ key.mT).softmax(-1) @ value).transpose(1, 2), None
