"""A frame as a model's input."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

MIN_ROWS = 64


def rows_in_use(sparse_depth_m: np.ndarray) -> slice:
    """Return the band of rows that holds the points, of which there must be some."""
    rows = np.flatnonzero(sparse_depth_m.max(axis=1))
    count = min(len(sparse_depth_m), max(MIN_ROWS, rows[-1] + 1 - rows[0]))
    top = min(rows[0], len(sparse_depth_m) - count)
    return slice(top, top + count)


def image_tensor(image: np.ndarray, device: torch.device) -> Tensor:
    """Turn (H, W, 3) uint8 into (1, 3, H, W) in 0-1."""
    return torch.tensor(np.ascontiguousarray(image), device=device)[None].permute(0, 3, 1, 2) / 255


def in_precision(run: Callable[..., Tensor], bf16: bool) -> Callable[..., Tensor]:
    def wrapped(*inputs: Tensor) -> Tensor:
        with torch.autocast(inputs[0].device.type, torch.bfloat16, enabled=bf16):
            return run(*inputs)

    return wrapped


def depth_tensor(depth_m: np.ndarray, device: torch.device) -> Tensor:
    """Turn (H, W) into (1, 1, H, W)."""
    return torch.tensor(np.ascontiguousarray(depth_m, np.float32), device=device)[None, None]
