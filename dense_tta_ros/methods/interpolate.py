"""The baseline with no model: linear in inverse depth over a Delaunay mesh of the raw points."""

import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.ndimage import distance_transform_edt
from scipy.spatial import QhullError

from dense_tta_ros.frame import DepthPrediction, Frame
from dense_tta_ros.methods.support import among_measurements


class Interpolator:
    def predict(self, frame: Frame) -> DepthPrediction:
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
