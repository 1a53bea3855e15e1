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

# Radius in local gaps, number of probes, and the angle of the first.
RINGS = ((0.0, 1, 0.0), (1.8, 5, math.pi / 2), (4.0, 6, math.pi / 6))
PROBES = np.array(
    [
        (radius * math.cos(angle), radius * math.sin(angle))
        for radius, count, first in RINGS
        for angle in (first + 2 * math.pi * index / count for index in range(count))
    ],
    np.float32,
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
        return per_point.index_select(0, self.point.view(-1)).view_as(self.point)


def find_neighbours(sparse_depth_m: Tensor, grid: tuple[int, int]) -> Neighbours:
    """Search (B, 1, H, W) depth images on a grid of (h, w) cells."""
    parts, points_before = [], 0
    for item, depth_m in enumerate(sparse_depth_m[:, 0].cpu().numpy()):
        inverse, cell, fine_cell, index, *maps = _search(depth_m, grid)
        cells_before = item * grid[0] * grid[1]
        offset = (cell + cells_before, fine_cell + cells_before * FINE**2, index + points_before)
        parts.append((inverse, *offset, *maps))
        points_before += len(inverse)
    fields = (torch.from_numpy(np.concatenate(field)) for field in zip(*parts, strict=True))
    return Neighbours(*(field.to(sparse_depth_m.device) for field in fields))


def _search(depth_m: np.ndarray, grid: tuple[int, int]) -> tuple[np.ndarray, ...]:
    height, width = grid
    x, y, inverse, fine_cell = _bin_points(depth_m, grid)

    empty = np.ones((height * FINE, width * FINE), np.uint8)
    empty.flat[fine_cell] = 0
    distance, label = cv2.distanceTransformWithLabels(
        empty, cv2.DIST_L2, cv2.DIST_MASK_5, labelType=cv2.DIST_LABEL_PIXEL
    )
    coarse = cv2.resize(distance, (width, height), interpolation=cv2.INTER_AREA)
    gap = cv2.GaussianBlur(coarse, (0, 0), GAP_BLUR_CELLS) / np.float32(FINE) + MIN_GAP_CELLS

    centre_x = np.arange(width, dtype=np.float32) + 0.5
    centre_y = np.arange(height, dtype=np.float32)[:, None] + 0.5
    probe_x, probe_y = (
        (PROBES[:, axis, None, None] * (gap * FINE) + (centre * FINE - 0.5)).reshape(-1, width)
        for axis, centre in enumerate((centre_x, centre_y))
    )
    # Labels count the occupied bins from 1 in raster order, which is the order of the points.
    index: np.ndarray = cv2.remap(
        label - 1, probe_x, probe_y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    ).reshape(1, COUNT, height, width)
    dx, dy = (x.take(index) - centre_x) / gap, (y.take(index) - centre_y) / gap
    cell = y.astype(np.intp) * width + x.astype(np.intp)
    return inverse, cell, fine_cell, index, dx, dy, gap[None, None]


def _bin_points(depth_m: np.ndarray, grid: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Keep the nearest point of each fine bin: its x and y in cells, 1/depth and bin."""
    pixel = np.flatnonzero(depth_m > 0)
    row, column = np.divmod(pixel, depth_m.shape[1])
    x = (column.astype(np.float32) + 0.5) * np.float32(grid[1] / depth_m.shape[1])
    y = (row.astype(np.float32) + 0.5) * np.float32(grid[0] / depth_m.shape[0])
    inverse = 1 / depth_m.take(pixel)
    fine_cell = (y * FINE).astype(np.intp) * (grid[1] * FINE) + (x * FINE).astype(np.intp)

    nearest = np.zeros(grid[0] * grid[1] * FINE**2, np.float32)
    np.maximum.at(nearest, fine_cell, inverse)
    winners = np.flatnonzero(inverse == nearest[fine_cell])
    owner = np.zeros(len(nearest), np.intp)
    owner[fine_cell[winners]] = winners
    kept = owner[nearest > 0]
    return x[kept], y[kept], inverse[kept], fine_cell[kept]
