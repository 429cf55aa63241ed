"""Batches of randomly warped crops from training records."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from segcore.models.flows import NOMINAL_DIAMETER
from segcore.training.flows.augmentation import BatchRandom, augment_colors, degrade_images
from segcore.training.flows.targets import (
    DIAMETER_STEPS,
    INTENSITY_GAIN,
    INTENSITY_OFFSET,
    MAX_WEIGHT,
)


@dataclass(frozen=True)
class RecordPool:
    """Records from `build_record`, concatenated on one device.

    Attributes:
        pixels: (P, 8) uint8.
        table: (R, 5) float64. A row holds a record's offset in `pixels`, its height and width,
            the zoom at which it is sampled, and its sampling weight.
    """

    pixels: Tensor
    table: Tensor

    def sample_batch(self, random: BatchRandom) -> tuple[Tensor, Tensor]:
        """Sample augmented crops.

        Args:
            random: Sets the batch size N and the crop size S.

        Returns:
            (N, 3, S, S) images, and (N, 6, S, S) targets: the five outputs of `FlowNet`, with
            probabilities in place of logits, and the loss weight.
        """
        images, targets = self.sample_crops(random)
        return degrade_images(augment_colors(images, random), random), targets

    def sample_crops(
        self, random: BatchRandom, center: tuple[int, ...] | None = None
    ) -> tuple[Tensor, Tensor]:
        """As `sample_batch`, with geometric augmentation only.

        Args:
            random: Sets the batch size and the crop size.
            center: The (row, column) at which to centre the crops, or None for random positions.
        """
        uniform, mask, size = random.draw_uniform, random.draw_mask, random.crop_size
        cumulative = self.table[:, 4].cumsum(0)
        rows = self.table[torch.searchsorted(cumulative, uniform().flatten() * cumulative[-1])]
        height, width, zoom = rows[:, 1:4].float().T.reshape(3, -1, 1, 1, 1)
        zoom = zoom * 2 ** uniform(-0.25, 0.25)
        angle = 2 * math.pi * torch.where(mask(0.4), uniform(0, 4).floor() / 4, uniform())
        aspect = (random.draw_normal() * torch.where(mask(0.25), 0.22, 0.04)).exp()
        flip = torch.where(mask(0.5), -1.0, 1.0)
        cos, sin = angle.cos(), angle.sin()
        yy, yx, xy, xx = cos * aspect * flip, -sin / aspect, sin * aspect * flip, cos / aspect
        axis = torch.arange(size, device=random.device) - (size - 1) / 2
        elastic = random.draw_field(2, size // 28 + 2) * mask(0.3) * uniform(0, 4)
        grid_y, grid_x = (axis[:, None] + elastic[:, :1]) / zoom, (axis + elastic[:, 1:]) / zoom

        def locate(offsets: Tensor, length: Tensor, axis: int) -> tuple[Tensor, Tensor]:
            """Return coordinates around the centre, reflected, and -1 where mirrored."""
            slack = (length / 2 - 0.35 * size / zoom).clamp(min=4)
            middle = center[axis] if center else length / 2 + slack * uniform(-1, 1)
            position = (offsets + middle).remainder(2 * length)
            mirrored = position > length
            position = torch.where(mirrored, 2 * length - position, position) - 0.5
            return torch.minimum(position.clamp(min=0), length - 1.01), 1 - 2.0 * mirrored

        y, sign_y = locate(yy * grid_y + yx * grid_x, height, 0)
        x, sign_x = locate(xy * grid_y + xx * grid_x, width, 1)
        values, code = self._interpolate(rows[:, 0], width[:, 0].long(), y[:, 0], x[:, 0])

        dy, dx = (values[:, 4:5] - 128) * sign_y, (values[:, 5:6] - 128) * sign_x
        flows = torch.cat([yy * dy + xy * dx, yx * dy + xx * dx], 1)  # gradients map by transpose
        flows = flows * (torch.hypot(dy, dx) / 127 / (flows.norm(dim=1, keepdim=True) + 1e-6))
        foreground, boundary = values[:, 3:4] / 255, values[:, 6:7] / 255
        log_diameter = (code >> 2) * (math.log(2) / DIAMETER_STEPS)
        log_diameter = log_diameter + (zoom / NOMINAL_DIAMETER).log()
        # Scores count instances, so a pixel of a small one weighs more.
        emphasis = torch.where(foreground > 0.5, (-log_diameter).exp().clamp(0.3, 1.6), 0.8)
        weight = (code & 3) / MAX_WEIGHT * (emphasis + 0.5 * boundary)
        images = values[:, :3] / INTENSITY_GAIN - INTENSITY_OFFSET
        return images, torch.cat([foreground, flows, boundary, log_diameter, weight], 1)

    def _interpolate(
        self, offsets: Tensor, stride: Tensor, y: Tensor, x: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return all 8 channels bilinearly, and the last one by nearest neighbour."""
        packed = self.pixels.view(torch.int64)[:, 0]
        offsets = offsets.long().view(-1, 1, 1)
        above = offsets + y.long() * stride + x.long()

        def gather_pixels(indices: Tensor) -> Tensor:
            return packed[indices][..., None].view(torch.uint8).float()

        top, bottom = (
            gather_pixels(row).lerp(gather_pixels(row + 1), x.frac()[..., None])
            for row in (above, above + stride)
        )
        nearest = offsets + y.round().long() * stride + x.round().long()
        values = top.lerp(bottom, y.frac()[..., None]).permute(0, 3, 1, 2)
        return values.contiguous(), self.pixels[:, 7][nearest][:, None]
