"""What the measurements give with no model: which pixels lie among them, and an interpolation."""

import cv2
import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.ndimage import distance_transform_edt
from scipy.spatial import QhullError

from dense_tta_ros.frame import DepthPrediction, Frame
from dense_tta_ros.sensors.projection import measured_pixels, point_spacing_px

STRIDE_PX = 4
BRIDGE_RAD, BRIDGE_SPACINGS = np.deg2rad(2.5), 3.0  # half the widest gap that is filled
MARGIN_RAD, MARGIN_SPACINGS = np.deg2rad(0.75), 1.5  # reach beyond the outermost points
MAX_SPACING_RAD = np.deg2rad(5.0)


def among_measurements(sparse_depth_m: np.ndarray, focal_px: float) -> np.ndarray:
    """Return an (H, W) mask: the points' outline, with gaps between beams closed."""
    height, width = sparse_depth_m.shape
    row, column = measured_pixels(sparse_depth_m)
    spacing_px = min(point_spacing_px(row, column), MAX_SPACING_RAD * focal_px)
    bridge_px = max(BRIDGE_RAD * focal_px, BRIDGE_SPACINGS * spacing_px)
    margin_px = max(MARGIN_RAD * focal_px, MARGIN_SPACINGS * spacing_px)

    mask = np.zeros((height // STRIDE_PX + 1, width // STRIDE_PX + 1), np.uint8)
    mask.ravel()[row // STRIDE_PX * mask.shape[1] + column // STRIDE_PX] = 1
    closed = cv2.erode(cv2.dilate(mask, _square(bridge_px)), _square(bridge_px - margin_px))
    full = cv2.resize(closed, None, fx=STRIDE_PX, fy=STRIDE_PX, interpolation=cv2.INTER_NEAREST)
    return full[:height, :width].view(bool)


def _square(radius_px: float) -> np.ndarray:
    return np.ones((2 * round(radius_px / STRIDE_PX) + 1,) * 2, np.uint8)


class Interpolator:
    """The baseline with no model: linear in inverse depth over a Delaunay mesh of the points."""

    def predict(self, frame: Frame, weights: object = None) -> DepthPrediction:
        sparse_m = frame.sparse_depth_m
        measured = sparse_m > 0
        if not measured.any():
            return DepthPrediction.empty(sparse_m.shape)
        depth_m = sparse_m[
            tuple(distance_transform_edt(~measured, return_distances=False, return_indices=True))
        ]
        try:
            mesh = LinearNDInterpolator(np.argwhere(measured), 1 / sparse_m[measured])
            inverse = mesh(*np.indices(sparse_m.shape))
            depth_m = np.where(np.isnan(inverse), depth_m, 1 / inverse).astype(np.float32)
        except QhullError:
            pass  # points on one line span no triangle, so the nearest one stands everywhere
        return DepthPrediction(
            depth_m, np.full_like(depth_m, np.nan), among_measurements(sparse_m, frame.focal_px)
        )
