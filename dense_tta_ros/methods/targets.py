"""Measured points as targets, and a model's marks on them."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.methods.losses import MAX_TARGET_M
from dense_tta_ros.runtime.graphs import padded
from dense_tta_ros.sensors.projection import measured_pixels

MIN_POINTS = 30
COVERAGE = 0.9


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


class Marks(NamedTuple):
    """How a model did on points that it had not seen.

    Attributes:
        cost: what learning minimises.
        abs_rel: the mean error as a share of the depth.
        bound_factor: by which its bound would have held for 90% of them.
    """

    cost: float
    abs_rel: float
    bound_factor: float


def mark_sheet(cost: Tensor, depth_m: Tensor, bound_m: Tensor, targets: Tensor) -> Tensor:
    """Gather on the device what `read_marks` needs."""
    rows = (cost.expand_as(depth_m), depth_m, bound_m, target_depths(targets))
    return torch.cat(rows, 1)[0, :, 0].detach()


def read_marks(sheet: Tensor) -> Marks | None:
    """Return None if the sheet has no targets."""
    values = sheet.cpu().numpy()
    cost, depth_m, bound_m, truth_m = values[:, values[3] > 0]
    if not len(truth_m):
        return None
    with np.errstate(all="ignore"):
        error_m = np.abs(depth_m - truth_m)
        rank = math.ceil(COVERAGE * len(error_m)) - 1
        factor = np.partition(error_m / bound_m, rank)[rank]
        return Marks(float(cost[0]), float((error_m / truth_m).mean()), float(factor))
