"""Photometric augmentation of a batch, in tensor operations on its device."""

import torch
from torch import Tensor
from torch.nn import functional


class BatchRandom:
    """Random tensors that broadcast against a batch of (N, C, S, S) crops.

    Args:
        generator: The source of randomness, on the batch's device.
        batch_size: N.
        crop_size: S, in pixels.
    """

    def __init__(self, generator: torch.Generator, batch_size: int, crop_size: int) -> None:
        self.generator, self.batch_size, self.crop_size = generator, batch_size, crop_size
        self.device = generator.device

    def draw_uniform(self, low: float = 0, high: float = 1, channels: int = 1) -> Tensor:
        """Return (N, `channels`, 1, 1) values between `low` and `high`."""
        values = torch.empty(self.batch_size, channels, 1, 1, device=self.device)
        return values.uniform_(low, high, generator=self.generator)

    def draw_mask(self, probability: float, channels: int = 1) -> Tensor:
        """Return (N, `channels`, 1, 1) booleans that are true with `probability`."""
        return self.draw_uniform(channels=channels) < probability

    def draw_normal(self, std: float = 1, channels: int = 1, size: int = 1) -> Tensor:
        """Return (N, `channels`, `size`, `size`) normal values with deviation `std`."""
        values = torch.empty(self.batch_size, channels, size, size, device=self.device)
        return values.normal_(0, std, generator=self.generator)

    def draw_field(self, channels: int, knots: int) -> Tensor:
        """Return (N, `channels`, S, S) normal noise interpolated from `knots` values a side."""
        values = self.draw_normal(1, channels, knots)
        return functional.interpolate(values, self.crop_size, mode="bilinear")


def augment_colors(images: Tensor, random: BatchRandom) -> Tensor:
    """Vary stains, channel order, polarity, gamma, contrast and illumination.

    Args:
        images: (N, 3, S, S) intensities in about [0, 1].
        random: The batch's random source.

    Returns:
        Images of the same shape.
    """
    uniform, normal, mask = random.draw_uniform, random.draw_normal, random.draw_mask
    gray = images.mean(1, keepdim=True)
    chroma = images - gray
    hue_shift = (chroma.roll(1, 1) - chroma.roll(2, 1)) * normal(0.25) * mask(0.5)
    images = gray + (chroma * normal(0.3).exp() + hue_shift) * mask(0.88)
    identity = torch.arange(3, device=images.device).view(3, 1, 1) * 1e-4
    order = (uniform(channels=3) * mask(0.3) + identity).argsort(1)
    images = images.gather(1, order.expand_as(images))
    gamma = (normal(0.35) * mask(0.5) + normal(0.15, 3) * mask(0.15)).exp()
    images = images.clamp(min=0) ** gamma
    images = torch.where(mask(0.12), 1 - images, images)
    tint = uniform(channels=3)
    tint = tint / tint.amax(1, keepdim=True)
    images = images * torch.where(mask(0.1), tint * (tint > 0.4), 1.0)

    contrast = torch.where(mask(0.15), (-0.3 - 2.6 * uniform() ** 2).exp(), uniform(0.75, 1.25))
    images = images * contrast + (1 - contrast) * uniform() ** 2 * mask(0.7) + normal(0.02)
    shading = random.draw_field(2, 4) * mask(0.3) * uniform(0, 0.35)
    return images * shading[:, :1].exp() + 0.4 * shading[:, 1:] * contrast


def degrade_images(images: Tensor, random: BatchRandom) -> Tensor:
    """Add blur, sharpening, Gaussian and shot noise, and quantise to 256 levels.

    Args:
        images: (N, 3, S, S) intensities in about [0, 1].
        random: The batch's random source.

    Returns:
        Images of the same shape.
    """
    uniform, mask, size = random.draw_uniform, random.draw_mask, random.crop_size
    # Independent widths on the two axes imitate XZ sections of anisotropic volumes.
    sigma = uniform(0.5, 1.8) * mask(0.2) + uniform(0, 3.5, 2) * mask(0.03, 2) + 0.01
    offsets = torch.arange(size, device=images.device)
    distances = (offsets[:, None] - offsets) / sigma
    kernels = (-0.5 * distances**2).softmax(-1)
    blurred = kernels[:, :1] @ images @ kernels[:, 1:].mT
    images = torch.where(mask(0.15), 2 * images - blurred, blurred)

    white, correlated = random.draw_normal(1, 3, size), 1.5 * random.draw_field(3, size * 5 // 9)
    noise = torch.where(mask(0.6), white, correlated)
    noise = torch.where(mask(0.75), noise[:, :1], noise)
    contrast = images[..., ::4, ::4].std((2, 3), keepdim=True)
    amplitude = contrast * uniform() ** 2 * mask(0.35)
    amplitude = amplitude * torch.where(mask(0.5), 0.7, 1.5 * (images.clamp(min=0) + 0.02).sqrt())
    images = images + noise * amplitude
    # The intensity range of an image with bright outliers saturates its highlights.
    mean = images.mean((1, 2, 3), keepdim=True)
    images = images * torch.where(mask(0.15) & (mean < 0.15), uniform(1, 3.5), 1.0)
    images = images.clamp(-0.1, 1.2)
    images = torch.where(mask(0.7), images.clamp(0, 1), images)
    return (images * 255).round() / 255
