"""A frame as a model's input."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from dense_tta_ros.models.completion.base import CompletionModel

MIN_ROWS = 64
ROW_STEP = 16  # so that few shapes occur

T = TypeVar("T")


def rows_in_use(sparse_depth_m: np.ndarray, model: CompletionModel) -> slice:
    """Return a band of rows that holds the points, of which there must be some."""
    if model.needs_all_rows:
        return slice(0, len(sparse_depth_m))
    rows = np.flatnonzero(sparse_depth_m.max(axis=1))
    span = max(MIN_ROWS, int(rows[-1] + 1 - rows[0]))
    count = min(len(sparse_depth_m), span + -span % ROW_STEP)
    top = min(int(rows[0]), len(sparse_depth_m) - count)
    return slice(top, top + count)


def host_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))


def unit_image(image: Tensor) -> Tensor:
    """Turn (H, W, 3) uint8 into (1, 3, H, W) in 0-1."""
    planes = image[None].permute(0, 3, 1, 2)
    return planes.to(torch.float32, memory_format=torch.contiguous_format).div_(255)


def in_precision(run: Callable[..., T], precision: torch.dtype) -> Callable[..., T]:
    def wrapped(*inputs: Tensor) -> T:
        if precision == torch.float32:
            return run(*inputs)
        with torch.autocast(inputs[0].device.type, precision):
            return run(*inputs)

    return wrapped
