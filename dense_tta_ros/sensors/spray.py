"""Removal of returns from spray, snow and fog, so that they are not taken for the truth.

Such a return hangs alone before the scene: it is well nearer than the returns around it, and none
of them shares its depth. So does a return from a twig, which is why a frame with few is left whole.
"""

from typing import NamedTuple

import numpy as np

from dense_tta_ros.sensors.projection import measured_pixels, point_spacing_px

DEPTH_RANGE_M = (0.1, 300)
CELL_SPACINGS = 3.5
LAYER = 0.08  # in log depth
NEARER = 0.3  # in log depth, than the mean of the cell
MIN_COMPANY = 3  # returns in a layer of a cell, for them to be a surface
USUAL_SHARE = 0.008  # of lone returns: several times that of clear air


class Returns(NamedTuple):
    """The rows and columns of a depth image's returns, and which of them are lone."""

    row: np.ndarray
    column: np.ndarray
    lone: np.ndarray


def sort_returns(sparse_depth_m: np.ndarray) -> Returns:
    row, column = measured_pixels(sparse_depth_m)
    lone = np.ones(len(row), bool)
    if not len(row):
        return Returns(row, column, lone)
    log_depth = np.log(sparse_depth_m[row, column].clip(*DEPTH_RANGE_M))
    cell_px = CELL_SPACINGS * point_spacing_px(row, column)
    place = row / cell_px, column / cell_px, (log_depth - log_depth.min()) / LAYER
    for offset in (0, 0.5):  # a surface that one grid cuts is whole in the other
        down, across, deep = ((each + offset).astype(np.intp) for each in place)
        cell = down * (across.max() + 1) + across
        voxel = cell * (deep.max() + 1) + deep
        behind = (np.bincount(cell, log_depth) / np.bincount(cell).clip(1))[cell]
        lone &= np.bincount(voxel)[voxel] < MIN_COMPANY
        lone &= log_depth < behind - NEARER * (1 - offset)
    return Returns(row, column, lone)


def remove_spray(sparse_depth_m: np.ndarray, returns: Returns | None = None) -> np.ndarray:
    """Return the (H, W) depth image without its lone returns, if it has unusually many."""
    row, column, lone = returns or sort_returns(sparse_depth_m)
    if lone.sum() <= USUAL_SHARE * len(lone):
        return sparse_depth_m
    cleared_m = sparse_depth_m.copy()
    cleared_m[row[lone], column[lone]] = 0
    return cleared_m
