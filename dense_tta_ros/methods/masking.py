"""The live student's view: partly hidden, so that matching the teacher takes context."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.models.preprocessing import Shape


class Masking(NamedTuple):
    """The view's scale, how many blocks it is cut into, and the share of them that is hidden."""

    scale: float
    blocks: int
    hidden: float


def masked_view(
    values: Tensor, shape: Shape, masking: Masking, generator: torch.Generator
) -> Tensor:
    """Shrink a (1, 3, H, W) input to `shape`, and fill random blocks with its mean colour."""
    small = F.interpolate(values, shape, mode="bilinear", antialias=True)
    block_px = (shape[0] * shape[1] / masking.blocks) ** 0.5
    grid = [1 + int(side / block_px) for side in shape]
    draws = torch.rand(1, 1, *grid, generator=generator, device=values.device)
    hidden = F.interpolate(draws, shape) < masking.hidden
    return small.mean((2, 3), keepdim=True).where(hidden, small)
