"""A residual U-Net that predicts flow fields (Stringer et al., Nature Methods 2021)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from segcore.models.architectures.modules import UNetDecoder, UNetEncoder, create_convolution

_CONTRAST_CELL = 8  # pixels; local contrast is measured over 5 × 5 such cells
_MIN_CONTRAST = 0.004  # one gray level; lower contrast is not amplified further


class FlowNet(nn.Module):
    """Maps (N, 3, H, W) intensities in about [0, 1] to (N, 5, H, W); 32 divides H and W.

    The outputs are the foreground logit, the flow's dy and dx, the boundary logit, and the
    logarithm of the instance's diameter relative to the nominal one. No layer normalises over the
    image, so an output pixel depends only on its neighbourhood and tiles agree.
    """

    def __init__(self) -> None:
        super().__init__()
        widths = (32, 48, 80, 96, 96)
        self.encoder = UNetEncoder(widths, blocks=(1, 2, 2, 2, 2), stride=2, input_channels=6)
        self.decoder = UNetDecoder(widths)
        self.head = create_convolution(widths[0], 5 * 2**2, gain=0.1)

    def forward(self, images: Tensor) -> Tensor:
        features = self.decoder(self.encoder(append_local_contrast(images)))
        return functional.pixel_shuffle(self.head(features), 2)


def append_local_contrast(images: Tensor) -> Tensor:
    """Add a locally standardised copy of each channel, in which dim and bright objects are alike.

    Args:
        images: (N, C, H, W) intensities in about [0, 1].

    Returns:
        (N, 2 C, H, W) centred intensities, then the standardised channels.
    """
    detail = images - _compute_local_mean(images)
    contrast = _compute_local_mean(detail.abs()) + _MIN_CONTRAST
    return torch.cat([4 * images - 1.5, 0.7 * detail / contrast], dim=1)


def _compute_local_mean(images: Tensor) -> Tensor:
    cells = functional.avg_pool2d(images, _CONTRAST_CELL)
    means = functional.avg_pool2d(cells, 5, stride=1, padding=2, count_include_pad=False)
    return functional.interpolate(means, scale_factor=float(_CONTRAST_CELL), mode="bilinear")
