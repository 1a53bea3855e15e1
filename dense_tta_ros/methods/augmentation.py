"""Harder views for a student: with the colours disturbed, or partly hidden."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.models.camera.preprocessing import Shape


def augmented(image: Tensor) -> Tensor:
    """Apply uneven gain, a cast and noise to (B, 3, H, W) images."""
    gain = F.interpolate(torch.randn_like(image[:, :1, :2, :3]), image.shape[2:], mode="bilinear")
    cast, noise = torch.rand_like(image[..., :1, :1]), torch.rand_like(image[:, :1, :1, :1])
    return (
        image * torch.exp(0.3 * gain) + 0.1 * cast + 0.05 * noise * torch.randn_like(image)
    ).clamp(0, 1)


class Masking(NamedTuple):
    """The view's scale, how many blocks it is cut into, and the share of them that is hidden."""

    scale: float
    blocks: int
    hidden: float


def random_blocks(shape: Shape, masking: Masking, generator: torch.Generator) -> Tensor:
    """Return a coarse (1, 1, h, w) map that is 1 on the blocks to hide of a view of `shape`."""
    block_px = (shape[0] * shape[1] / masking.blocks) ** 0.5
    grid = [1 + int(side / block_px) for side in shape]
    return torch.rand(1, 1, *grid, generator=generator, device=generator.device).lt_(masking.hidden)


def masked_view(values: Tensor, shape: Shape, blocks: Tensor) -> Tensor:
    """Shrink a (1, 3, H, W) input to `shape`, and fill the blocks with its mean colour."""
    small = F.interpolate(values, shape, mode="bilinear", antialias=True)
    return small.mean((2, 3), keepdim=True).where(F.interpolate(blocks, shape) > 0, small)
