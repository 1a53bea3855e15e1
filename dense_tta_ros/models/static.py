"""Fixed shapes and addresses, which a replayed CUDA graph needs."""

import functools

import numpy as np
import torch
from torch import Tensor

MIN_PADDED = 1024


@functools.cache
def constant(values: tuple, device: torch.device) -> Tensor:
    """Return a float tensor that is uploaded once and never freed."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def padded(values: np.ndarray, device: torch.device) -> Tensor:
    """For a GPU, fill the last axis with zeros up to a power of two, so that few lengths occur."""
    length = values.shape[-1]
    if device.type == "cpu":
        return torch.from_numpy(values)
    room = np.zeros((*values.shape[:-1], max(MIN_PADDED, 1 << length.bit_length())), values.dtype)
    room[..., :length] = values
    return torch.from_numpy(room)
