"""SVDP's sparse visual prompt, and its placement on the most uncertain pixels."""

import functools

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor, nn

from dense_tta_ros.models.camera.preprocessing import Shape

MAX_PIXELS = 1920 * 1080  # larger inputs get no more rows


class SparsePrompt(nn.Module):
    """A table of RGB offsets. A row belongs to a rank of uncertainty, not to a position."""

    def __init__(self, share: float, spread: float, generator: torch.Generator) -> None:
        super().__init__()
        self._share = share
        shape = (int(MAX_PIXELS * share), 3)
        self.table = nn.Parameter(
            spread * torch.randn(shape, generator=generator, device=generator.device)
        )

    def rows(self, shape: Shape) -> int:
        """Return how many pixels get a prompt, at every scale, if the plain input is (h, w)."""
        return min(len(self.table), int(shape[0] * shape[1] * self._share))

    def forward(self, values: Tensor, pixels: Tensor) -> Tensor:
        """Add the first rows to a (1, 3, h, w) input, at flat pixel indices."""
        offsets = self.table[: len(pixels)].T[None]
        return values.flatten(2).index_add(2, pixels, offsets).view(values.shape)  # Eq. 1


def place(uncertainty: Tensor, shape: Shape, count: int) -> Tensor:
    """Return flat indices into (h, w) of the most uncertain pixels of a map, in rising order."""
    if uncertainty.shape != shape:
        down, across = (
            _spline(before, after, uncertainty.device).to(uncertainty.dtype)
            for before, after in zip(uncertainty.shape, shape, strict=True)
        )
        uncertainty = down @ uncertainty @ across.T
    return uncertainty.flatten().topk(min(count, uncertainty.numel())).indices.flip(0)


@functools.cache  # a replayed graph goes on reading the matrix
def _spline(before: int, after: int, device: torch.device) -> Tensor:
    """Return the (after, before) matrix of scipy.ndimage.zoom's cubic spline."""
    if before == 1:
        return torch.ones(after, 1, device=device)
    spline = make_interp_spline(np.arange(before), np.eye(before), bc_type="clamped")
    matrix = spline(np.linspace(0, before - 1, after))
    # The far tails would be denormal numbers, which are slow.
    return torch.tensor(matrix * (abs(matrix) > 1e-9), dtype=torch.float32, device=device)
