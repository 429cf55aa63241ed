"""The U-Nets and scorers. After a change here, run `python -m segcore.models.onnx_export`.

Images are (batch, channels, height, width). No network normalises over the image, so an output
pixel depends only on its receptive field. Attribute names are keys in users' model files, so
they cannot be renamed:

    look      a convolution at one level's resolution, on the input or in the encoder
    down, up  the convolutions from a level to the next coarser, and to the next finer one
    mix       the decoder's layers at one level, after the skip connection
    narrow    a 1×1 projection of a backbone stage
    meaning   a 1×1 projection of the features at stride 16, added to the embedding
    change    the residual branch of a block
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class ObjectNet(nn.Module):
    """A U-Net that maps 4 channels to 4 maps of the same size, which is a multiple of 32.

    The maps are the logits of the foreground, of the normalised distance to the outline and of the
    outline, and the logarithm of the object's diameter.
    """

    def __init__(self) -> None:
        super().__init__()
        widths = (32, 48, 80, 96, 96)
        self.encoder = UNetEncoder(widths, blocks=(1, 2, 2, 2, 2), stride=2)
        self.decoder = UNetDecoder(widths)
        self.head = create_convolution(widths[0], 4 * 2**2, gain=0.1)

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.head(self.decoder(self.encoder(inputs))), 2)


class SurveyNet(nn.Module):
    """Estimates object size: 3 values for each 8×8 cell of an image whose size is a multiple of 32.

    They are the logit of lying on an object that is resolved at this scale, the logarithm of its
    diameter, and the logit of whole-image mode, as for a photo.
    """

    def __init__(self) -> None:
        super().__init__()
        widths = (32, 48, 80, 80)
        self.encoder = UNetEncoder(widths, blocks=(1, 2, 2, 2), stride=4)
        self.decoder = UNetDecoder(widths[1:])
        self.head = create_convolution(widths[1], 3, kernel_size=1, gain=0.1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.decoder(self.encoder(inputs)[1:]))


class BoundaryNet(nn.Module):
    """A U-Net that maps 8 channels of any size to boundary logits and an embedding.

    The four logit maps are for a boundary at the pixel, a boundary near it, and the same two for
    boundaries between large regions. The embedding has half their resolution, and is similar within
    a region.
    """

    def __init__(self) -> None:
        super().__init__()
        input_count, widths = 8, (16, 32, 48, 48, 48)
        width_pairs = list(pairwise(widths))
        self.look = nn.ModuleList(map(create_convolution, (input_count, *widths[1:]), widths))
        self.down = nn.ModuleList(
            create_convolution(input_count + fine, coarse) for fine, coarse in width_pairs
        )
        self.up = nn.ModuleList(
            create_convolution(coarse, fine, gain=0.5) for fine, coarse in width_pairs
        )
        self.mix = nn.ModuleList(
            create_convolution(fine, fine, gain=0.5) for fine, _ in width_pairs
        )
        self.boundaries = create_convolution(widths[0], 4, gain=0.1)
        self.embedding = create_convolution(widths[1], 8, gain=0.1)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        levels = [_apply_leaky_relu(self.look[0](inputs))]
        for level, down in enumerate(self.down, start=1):
            inputs = _downsample(inputs)  # every level also takes the downsampled input
            coarser = _apply_leaky_relu(down(torch.cat([inputs, _downsample(levels[-1])], dim=1)))
            levels.append(coarser + _apply_leaky_relu(self.look[level](coarser)))
        for level in reversed(range(len(self.up))):
            height, width = levels[level].shape[2:]
            context = _upsample_nearest(self.up[level](levels[level + 1]))[..., :height, :width]
            merged = levels[level] + context
            mixed = _apply_leaky_relu(self.mix[level](merged))
            levels[level] = merged + mixed if level else mixed
        return self.boundaries(levels[0]), self.embedding(levels[1])


class Decoder(nn.Module):
    """Predicts `BoundaryNet`'s outputs from its input and the stages of SAM 2's backbone.

    The image's size is a multiple of 32, and the embedding has stride 8.
    """

    STAGES = (96, 192, 384, 768)  # channel counts

    def __init__(self) -> None:
        super().__init__()
        widths, blocks = (16, 32, 64, 96, 96), (1, 2, 2, 2, 1)
        stage_widths = zip(self.STAGES, widths[1:], strict=True)
        self.narrow = nn.ModuleList(
            create_convolution(*sizes, kernel_size=1, gain=0.5) for sizes in stage_widths
        )
        self.look = create_convolution(8, widths[0])
        self.down = create_convolution(*widths[:2], stride=2, gain=0.5)
        self.up = nn.ModuleList(
            create_convolution(b, a, kernel_size=1, gain=0.7) for a, b in pairwise(widths)
        )
        self.mix = nn.ModuleList(
            nn.Sequential(*(_ResidualBlock(width) for _ in range(count)))
            for width, count in zip(widths, blocks, strict=True)
        )
        self.boundaries = create_convolution(widths[0], 4, gain=0.1)
        self.embedding = create_convolution(widths[2], 16, kernel_size=1, gain=0.1)
        self.meaning = create_convolution(widths[3], 16, kernel_size=1, gain=0.1)

    def forward(self, inputs: Tensor, *stages: Tensor) -> tuple[Tensor, Tensor]:
        levels = [self.look(inputs).relu()]
        levels += [narrow(stage) for narrow, stage in zip(self.narrow, stages, strict=True)]
        levels[1] = levels[1] + self.down(levels[0])
        mixed = [self.mix[-1](levels[-1])]
        for level in reversed(range(len(self.up))):
            levels[level] = levels[level] + _upsample_bilinear(self.up[level](mixed[0]))
            mixed.insert(0, self.mix[level](levels[level]))
        embedding = self.embedding(mixed[2]) + _upsample_bilinear(self.meaning(levels[3]))
        return self.boundaries(mixed[0]), embedding


class Scorer(nn.Module):
    """A multilayer perceptron that maps (rows, `feature_count`) features to (rows,) logits."""

    centre: Tensor  # the mean of each feature
    spread: Tensor  # the standard deviation of each feature

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("spread", torch.ones(feature_count))
        self.layers = nn.ModuleList(
            nn.Linear(*sizes) for sizes in pairwise((feature_count, 64, 32, 1))
        )

    def forward(self, features: Tensor) -> Tensor:
        # Clipping bounds the output for features far outside the training distribution.
        values = ((features - self.centre) / self.spread).clip(-5, 5)
        for layer in self.layers[:-1]:
            values = layer(values).relu()
        return self.layers[-1](values)[:, 0]


def load_weights(module: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    """Load a module's state dict from NumPy arrays.

    Args:
        module: The module to update.
        weights: An array for each key of its state dict. Other entries are ignored.
    """
    module.load_state_dict({name: torch.tensor(weights[name]) for name in module.state_dict()})


class UNetEncoder(nn.Module):
    """Outputs features at strides `stride`, 2 × `stride`, and so on: one for each of `widths`."""

    def __init__(
        self, widths: Sequence[int], *, blocks: Sequence[int], stride: int, input_channels: int = 4
    ) -> None:
        super().__init__()
        entries = [
            create_convolution(input_channels, widths[0], kernel_size=stride + 2, stride=stride)
        ]
        entries += [create_convolution(fine, coarse, stride=2) for fine, coarse in pairwise(widths)]
        self.levels = nn.ModuleList(
            nn.Sequential(
                entry, nn.ReLU(inplace=True), *(_ResidualBlock(width) for _ in range(count))
            )
            for entry, width, count in zip(entries, widths, blocks, strict=True)
        )

    def forward(self, inputs: Tensor) -> list[Tensor]:
        features = [inputs]
        for level in self.levels:
            features.append(level(features[-1]))
        return features[1:]


class UNetDecoder(nn.Module):
    """Upsamples the coarse levels' features and adds them to the finer ones."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        width_pairs = list(pairwise(widths))
        self.up = nn.ModuleList(
            create_convolution(b, a, kernel_size=1, gain=0.5) for a, b in width_pairs
        )
        self.mix = nn.ModuleList(_ResidualBlock(fine) for fine, _ in width_pairs)

    def forward(self, levels: list[Tensor]) -> Tensor:
        features = levels[-1]
        for level in reversed(range(len(self.up))):
            features = self.mix[level](levels[level] + _upsample_nearest(self.up[level](features)))
        return features


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = create_convolution(width, width, gain=0.3)

    def forward(self, features: Tensor) -> Tensor:
        return (self.change(features) + features).relu_()


def create_convolution(
    input_count: int, output_count: int, *, kernel_size: int = 3, stride: int = 1, gain: float = 1.4
) -> nn.Conv2d:
    """Create a padded convolution with normally distributed weights.

    Args:
        input_count: The number of input channels.
        output_count: The number of output channels.
        kernel_size: The edge length of the kernel, in pixels.
        stride: The stride, in pixels.
        gain: The weights' standard deviation times the square root of the fan-in.

    Returns:
        The layer, which pads by one pixel unless `kernel_size` is 1.
    """
    layer = nn.Conv2d(
        input_count, output_count, kernel_size, stride, padding=min(kernel_size // 2, 1)
    )
    nn.init.normal_(layer.weight, std=gain / (kernel_size * input_count**0.5))
    return layer


def _apply_leaky_relu(features: Tensor) -> Tensor:
    return functional.leaky_relu(features, 0.1)


def _downsample(features: Tensor) -> Tensor:
    return functional.avg_pool2d(functional.pad(features, (0, 1, 0, 1)), 2)  # odd sizes round up


def _upsample_nearest(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


def _upsample_bilinear(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")
