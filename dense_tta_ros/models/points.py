"""Measured points as targets: withholding them, and a model's metrics on them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.models.losses import MAX_TARGET_M
from dense_tta_ros.runtime.graphs import padded
from dense_tta_ros.sensors.projection import measured_pixels, point_spacing_px

MIN_POINTS = 30
COVERAGE = 0.9
PATCH_SPACINGS = (1.2, 8.0)  # a stretch of one beam, as single points are too easy


def has_targets(depth_m: np.ndarray) -> bool:
    return int(np.count_nonzero((depth_m > 0) & (depth_m <= MAX_TARGET_M))) >= MIN_POINTS


def target_list(
    depth_m: np.ndarray, device: torch.device, margins: tuple[int, ...] = (0, 0, 0, 0)
) -> Tensor:
    """Return (3, N): x and y in -1 to 1 over the image and its margins, and metres or 0."""
    row, column = measured_pixels(depth_m)
    left, right, top, bottom = margins
    x = (column + left + 0.5) * (2 / (depth_m.shape[1] + left + right)) - 1
    y = (row + top + 0.5) * (2 / (depth_m.shape[0] + top + bottom)) - 1
    metres = depth_m[row, column]
    return padded(np.array([x, y, metres * (metres <= MAX_TARGET_M)], np.float32), device)


def at_targets(maps: Tensor, targets: Tensor) -> Tensor:
    """Read (1, C, h, w) maps that span the image as (1, C, 1, N)."""
    where = targets[:2].T[None, None]
    return F.grid_sample(maps, where, padding_mode="border", align_corners=False)


def target_depths(targets: Tensor) -> Tensor:
    """Return the (1, 1, 1, N) metres."""
    return targets[2].view(1, 1, 1, -1)


class Metrics(NamedTuple):
    """How a model did on points that it had not seen.

    Attributes:
        cost: what learning minimises.
        abs_rel: the mean error as a share of the depth.
        bound_factor: by which its bound would have held for 90% of them.
    """

    cost: float
    abs_rel: float
    bound_factor: float


def metrics_on(targets: Tensor, cost: Tensor, depth_m: Tensor, bound_m: Tensor) -> Metrics | None:
    """Take (1, 1, 1, N) answers at the targets. Returns None if there are no targets."""
    values = torch.cat([depth_m, bound_m, target_depths(targets)], 1)[0, :, 0].cpu().numpy()
    answer_m, limit_m, truth_m = values[:, values[2] > 0]
    if not len(truth_m):
        return None
    with np.errstate(all="ignore"):
        error_m = np.abs(answer_m - truth_m)
        rank = math.ceil(COVERAGE * len(error_m)) - 1
        factor = np.partition(error_m / limit_m, rank)[rank]
        return Metrics(float(cost), float((error_m / truth_m).mean()), float(factor))


def withheld_patches(
    sparse_depth_m: np.ndarray,
    share: float,
    rng: np.random.Generator,
    sizes: Sequence[tuple[float, float]] = (PATCH_SPACINGS,),
) -> np.ndarray:
    """Return an (H, W) mask of the points in patches of (h, w) point spacings.

    Each of the sizes takes about `share` of the points.
    """
    row, column = measured_pixels(sparse_depth_m)
    spacing_px, withheld = point_spacing_px(row, column), np.zeros(len(row), bool)
    for size in sizes:
        down, across = (
            (position / (spacings * spacing_px) + rng.random()).astype(np.intp)
            for position, spacings in zip((row, column), size, strict=True)
        )
        chosen = rng.random((down.max(initial=0) + 1, across.max(initial=0) + 1)) < share
        withheld |= chosen[down, across]
    mask = np.zeros(sparse_depth_m.shape, bool)
    mask[row, column] = withheld
    return mask
