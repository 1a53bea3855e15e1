"""A frame as a completion model's input."""

import numpy as np
import torch
from torch import Tensor

ROW_STEP = 32  # few distinct sizes keep the convolution libraries' caches small


def rows_in_use(mask: np.ndarray) -> slice:
    """Return a band of rows that holds all of a non-empty (H, W) mask. The rest need no model."""
    rows = np.flatnonzero(mask.any(axis=1))
    count = min(len(mask), -(-(rows[-1] + 1 - rows[0]) // ROW_STEP) * ROW_STEP)
    top = min(rows[0], len(mask) - count)
    return slice(top, top + count)


def image_tensor(image: np.ndarray, device: torch.device) -> Tensor:
    """Turn (H, W, 3) uint8 into (1, 3, H, W) in 0-1."""
    return torch.tensor(np.ascontiguousarray(image), device=device)[None].permute(0, 3, 1, 2) / 255


def depth_tensor(depth_m: np.ndarray, device: torch.device) -> Tensor:
    """Turn (H, W) into (1, 1, H, W)."""
    return torch.tensor(np.ascontiguousarray(depth_m, np.float32), device=device)[None, None]
