"""Removal of returns that are no surface in the camera's view: see-through and spray."""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from dense_tta_ros.sensors.projection import measured_pixels, point_spacing_px

NEARER_RATIO = 1.12
REACH_ACROSS_RAD = np.deg2rad(0.5)  # a few steps along a beam
REACH_UP_RAD = np.deg2rad(2.2)  # the gap between two beams of a 16-beam sensor
REACH_UP_SPACINGS = 3.0  # denser sensors need less


def remove_see_through(sparse_depth_m: np.ndarray, focal_px: float) -> np.ndarray:
    """Return a copy of the (H, W) depth image without the returns that nearer ones enclose.

    The LiDAR sits apart from the camera and looks past the edges of near objects, so its returns
    from the background land among those from the object. Such a return has clearly nearer ones on
    all four sides. A slanted surface, such as the road, has them on two.
    """
    width = sparse_depth_m.shape[1]
    row, column = measured_pixels(sparse_depth_m)
    reach_up_px = min(REACH_UP_RAD * focal_px, REACH_UP_SPACINGS * point_spacing_px(row, column))
    up, across = max(1, round(reach_up_px)), max(1, round(REACH_ACROSS_RAD * focal_px))
    if not len(row):
        return sparse_depth_m.copy()

    # Only the band of rows with points, padded by the reach, and addressed by flat indices.
    pixel, top, stride = row * width + column, row[0], width + 2 * across
    inverse, corner = 1 / sparse_depth_m.take(pixel), (row - top) * stride + column
    padded = np.zeros((row[-1] - top + 1 + 2 * up, stride), np.float32)
    padded.ravel()[up * stride + across :][corner] = inverse
    # nearest[r, c] covers the window whose top left corner is padded[r, c].
    nearest = cv2.dilate(padded, np.ones((up + 1, across + 1), np.uint8), anchor=(0, 0)).ravel()
    quadrants = (nearest[x * stride + y :].take(corner) for x in (0, up) for y in (0, across))
    hidden = functools.reduce(np.minimum, quadrants) > inverse * NEARER_RATIO

    visible_m = sparse_depth_m.copy()
    visible_m.ravel()[pixel[hidden]] = 0
    return visible_m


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
    """Find those that hang alone, well before the returns around them, as spray and snow do."""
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
    """Return the (H, W) depth image without its lone returns, if it has unusually many.

    A return from a twig is lone too, which is why a frame with few is left whole.
    """
    row, column, lone = returns or sort_returns(sparse_depth_m)
    if lone.sum() <= USUAL_SHARE * len(lone):
        return sparse_depth_m
    cleared_m = sparse_depth_m.copy()
    cleared_m[row[lone], column[lone]] = 0
    return cleared_m
