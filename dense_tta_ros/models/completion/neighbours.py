"""For each cell of a grid over the image, the measured points around it.

The k nearest points of a spinning LiDAR all lie on one beam. So each cell instead probes two
rings, sized by the local gap between points, and takes the point nearest to each probe.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from dense_tta_ros.runtime.graphs import constant, padded
from dense_tta_ros.sensors.projection import measured_pixels

# Radius in local gaps, number of probes, and the angle of the first.
RINGS = ((0.0, 1, 0.0), (1.8, 5, math.pi / 2), (4.0, 6, math.pi / 6))
PROBES = tuple(
    (radius * math.cos(angle), radius * math.sin(angle))
    for radius, count, first in RINGS
    for angle in (first + 2 * math.pi * index / count for index in range(count))
)
COUNT = len(PROBES)
FINE = 2  # points are binned this many times finer than the cells
GAP_BLUR_CELLS = 3.0
MIN_GAP_CELLS = 0.25


class Neighbours(NamedTuple):
    """N points of a whole batch, and the K of them that each cell draws on.

    Attributes:
        inverse_depth: (N,) in 1/m.
        cell: (N,) flat index into (B, h, w) of the cell that holds each point.
        fine_cell: (N,) the same on the finer grid.
        point: (B, K, h, w) into the points. The first is the nearest.
        dx, dy: (B, K, h, w) from the cell's centre to the point, in local gaps.
        gap: (B, 1, h, w) local mean distance to a point, in cells.
    """

    inverse_depth: Tensor
    cell: Tensor
    fine_cell: Tensor
    point: Tensor
    dx: Tensor
    dy: Tensor
    gap: Tensor

    def gather(self, per_point: Tensor) -> Tensor:
        """Spread (N,) values to (B, K, h, w)."""
        return _spread(per_point, self.point)


class Arranged(NamedTuple):
    """The N points of a whole batch, and a map to find them by.

    Attributes:
        points: (3, N): x and y in cells, and inverse depth.
        cells: (2, N): `cell` and `fine_cell` of `Neighbours`.
        nearest: (B, 2h, 2w) into the points.
        gap: as in `Neighbours`.
    """

    points: Tensor
    cells: Tensor
    nearest: Tensor
    gap: Tensor


def arrange(sparse_depth_m: np.ndarray, grid: tuple[int, int], device: torch.device) -> Arranged:
    """Sort (B, H, W) depth images into a grid of (h, w) cells, on the host."""
    points, cells, nearest, gaps, points_before = [], [], [], [], 0
    for item, depth_m in enumerate(sparse_depth_m):
        x, y, inverse, fine_cell = _bin_points(depth_m, grid)
        empty = np.ones((grid[0] * FINE, grid[1] * FINE), np.uint8)
        empty.flat[fine_cell] = 0
        distance, label = cv2.distanceTransformWithLabels(
            empty, cv2.DIST_L2, cv2.DIST_MASK_5, labelType=cv2.DIST_LABEL_PIXEL
        )
        coarse = cv2.resize(distance, grid[::-1], interpolation=cv2.INTER_AREA)
        gaps.append(cv2.GaussianBlur(coarse, (0, 0), GAP_BLUR_CELLS) / FINE + MIN_GAP_CELLS)
        # Labels count the occupied bins from 1 in raster order, which is the order of the points.
        nearest.append(label + (points_before - 1))
        points.append([x, y, inverse])
        cell, before = y.astype(np.intp) * grid[1] + x.astype(np.intp), item * math.prod(grid)
        cells.append([cell + before, fine_cell + before * FINE**2])
        points_before += len(x)
    return Arranged(
        padded(np.concatenate(points, 1, dtype=np.float32), device),
        padded(np.concatenate(cells, 1), device),
        torch.from_numpy(np.stack(nearest)),
        torch.from_numpy(np.stack(gaps)[:, None]),
    )


def find_neighbours(arranged: Arranged) -> Neighbours:
    (x, y, inverse), (cell, fine_cell), nearest, gap = arranged
    height, width = gap.shape[2:]
    centre_x = torch.arange(0.5, width, device=gap.device)
    centre_y = torch.arange(0.5, height, device=gap.device)[:, None]
    across, down = constant(PROBES, gap.device).T[..., None, None] * FINE
    column, row = (
        (centre * FINE).addcmul(reach, gap).clamp_(0, side * FINE - 1).int()
        for centre, reach, side in ((centre_x, across, width), (centre_y, down, height))
    )
    first = torch.arange(0, nearest.numel(), nearest[0].numel(), device=gap.device).int()
    probed = column.add_(row, alpha=width * FINE).add_(first.view(-1, 1, 1, 1))
    point = _spread(nearest.view(-1), probed)
    dx, dy = _spread(x, point).sub_(centre_x).div_(gap), _spread(y, point).sub_(centre_y).div_(gap)
    return Neighbours(inverse, cell, fine_cell, point, dx, dy, gap)


def _spread(values: Tensor, index: Tensor) -> Tensor:
    return values.index_select(0, index.reshape(-1)).view(index.shape)


def _bin_points(depth_m: np.ndarray, grid: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Keep the nearest point of each fine bin: its x and y in cells, 1/depth and bin."""
    row, column = measured_pixels(depth_m)
    x = (column.astype(np.float32) + 0.5) * np.float32(grid[1] / depth_m.shape[1])
    y = (row.astype(np.float32) + 0.5) * np.float32(grid[0] / depth_m.shape[0])
    inverse = 1 / depth_m[row, column]
    fine_cell = (y * FINE).astype(np.intp) * (grid[1] * FINE) + (x * FINE).astype(np.intp)

    nearest = np.zeros(grid[0] * grid[1] * FINE**2, np.float32)
    np.maximum.at(nearest, fine_cell, inverse)
    winners = np.flatnonzero(inverse == nearest[fine_cell])
    owner = np.zeros(len(nearest), np.intp)
    owner[fine_cell[winners]] = winners
    kept = owner[nearest > 0]
    return x[kept], y[kept], inverse[kept], fine_cell[kept]
