"""A teacher's answer from several scales and flips of one image."""

import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dense_tta_ros.labels import CLASSES
from dense_tta_ros.methods.tasks import Segmentation, Task
from dense_tta_ros.models.layers import resized

SCALES = (1.0, 0.5, 0.75, 1.25, 1.5, 1.75, 2.0)
WINDOW_PX, WINDOW_STRIDE_PX = 1024, 768


def ensemble(
    task: Task,
    model: Callable[[Tensor], Tensor],
    input_at: Callable[[float], Tensor],
    shape: tuple[int, int],
    source: Tensor,
    confidence: float,
) -> Tensor:
    """Return the mean output of 14 views, resampled to `shape`.

    Where the source model's output is surer than `confidence`, the plain view stands instead.
    """
    views = _views(task, model, input_at, shape)
    plain = next(views)
    total = sum(map(task.belief, views), task.belief(plain))
    sure = 1 - task.doubt(resized(source, shape)) > confidence
    return plain.where(sure, task.from_belief(total / (2 * len(SCALES))))


def _views(
    task: Task,
    model: Callable[[Tensor], Tensor],
    input_at: Callable[[float], Tensor],
    shape: tuple[int, int],
) -> Iterator[Tensor]:
    """Yield each view's output as the plain view would have it, and that one first."""
    plain_pixels = 0
    for values in map(input_at, SCALES):
        plain_pixels = plain_pixels or values.numel()
        for flips in ((), (3,)):
            view = values.flip(flips)
            # A window would take the horizon and the road's extent from a depth network.
            output = sliding(model, view) if task is Segmentation else model(view)
            output = resized(output, shape).flip(flips)
            yield task.zoomed(output, math.log(values.numel() / plain_pixels) / 2)


def sliding(model: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Return logits at the input's resolution, averaged where windows overlap."""
    if max(values.shape[2:]) <= WINDOW_PX:
        return resized(model(values), values.shape)
    starts = [
        [*range(0, side - WINDOW_PX, WINDOW_STRIDE_PX), max(0, side - WINDOW_PX)]
        for side in values.shape[2:]
    ]
    total = values.new_zeros(1, *values.shape[2:], len(CLASSES)).movedim(-1, 1)
    count = torch.zeros_like(values[:, :1])
    for top, left in itertools.product(*starts):
        window = (..., slice(top, top + WINDOW_PX), slice(left, left + WINDOW_PX))
        total[window].add_(resized(model(values[window]), values[window].shape))
        count[window].add_(1)
    return total.div_(count)
