"""SVDP's sparse visual prompt, and its placement on the most uncertain pixels."""

import functools

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor, nn

MAX_PIXELS = 1920 * 1080  # larger inputs get no more rows


class SparsePrompt(nn.Module):
    """A table of RGB offsets. A row belongs to a rank of uncertainty, not to a position."""

    def __init__(self, share: float, spread: float, generator: torch.Generator) -> None:
        super().__init__()
        self._share = share
        shape = (int(MAX_PIXELS * share), 3)
        self.table = nn.Parameter(spread * torch.randn(shape, generator=generator), False)

    def rows(self, values: Tensor) -> int:
        """Return how many pixels get a prompt, at every scale, given the plain input."""
        return min(len(self.table), int(values[0, 0].numel() * self._share))

    def forward(self, values: Tensor, pixels: Tensor) -> Tensor:
        """Add the first rows to a (1, 3, h, w) input, at flat pixel indices."""
        offsets = self.table[: len(pixels)].T[None]
        return values.flatten(2).index_add(2, pixels, offsets).view(values.shape)


def place(uncertainty: Tensor, values: Tensor, count: int) -> Tensor:
    """Return flat indices of an input's most uncertain pixels by a map, in rising order."""
    if uncertainty.shape != (shape := values.shape[2:]):
        down, across = (
            _spline(before, after, uncertainty.device).to(uncertainty.dtype)
            for before, after in zip(uncertainty.shape, shape, strict=True)
        )
        with torch.autocast(values.device.type, enabled=False):
            uncertainty = down @ uncertainty @ across.T
    return uncertainty.flatten().topk(min(count, uncertainty.numel())).indices.flip(0)


@functools.cache
def _spline(before: int, after: int, device: torch.device) -> Tensor:
    """Return the (after, before) matrix of scipy.ndimage.zoom's cubic spline."""
    if before == 1:
        return torch.ones(after, 1, device=device)
    spline = make_interp_spline(np.arange(before), np.eye(before), bc_type="clamped")
    matrix = spline(np.linspace(0, before - 1, after))
    # The far tails would be denormal numbers, which are slow.
    return torch.tensor(matrix * (abs(matrix) > 1e-9), dtype=torch.float32, device=device)
