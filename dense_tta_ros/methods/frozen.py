"""Answering with a completion model. With no learner beside it, this is the method `frozen`."""

import numpy as np
import torch

from dense_tta_ros.frame import DepthPrediction, Frame
from dense_tta_ros.methods.inputs import depth_tensor, image_tensor, rows_in_use
from dense_tta_ros.methods.losses import LAPLACE_90, resized
from dense_tta_ros.methods.support import among_measurements
from dense_tta_ros.models.contract import CompletionModel
from dense_tta_ros.models.files import Weights
from dense_tta_ros.sensors.see_through import remove_see_through


class ModelPredictor:
    def __init__(self, model: CompletionModel, device: torch.device, bf16: bool = False) -> None:
        self._model, self._device, self._bf16 = model.to(device).eval(), device, bf16
        self._state = self._model.state_dict()

    def load(self, weights: Weights) -> None:
        for name, value in weights.items():
            self._state[name].copy_(value)

    @torch.no_grad()
    def predict(self, frame: Frame) -> DepthPrediction:
        sparse_m = remove_see_through(frame.sparse_depth_m, frame.focal_px)
        supported = among_measurements(sparse_m, frame.focal_px).copy()
        if not supported.any():
            return DepthPrediction.empty(sparse_m.shape)
        rows = rows_in_use(sparse_m)
        image, points = (
            image_tensor(frame.image[rows], self._device),
            depth_tensor(sparse_m[rows], self._device),
        )
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16):
            estimate = self._model(image, points)

        depth_m = resized(estimate.inverse_depth, points.shape).reciprocal_()
        bound_m = resized(LAPLACE_90 * estimate.log_error.clamp(max=0).exp(), points.shape).mul_(
            depth_m
        )
        surface = (resized(estimate.support_logit, points.shape) > 0) | (points > 0)
        supported[rows] &= surface[0, 0].cpu().numpy()
        padding = ((rows.start, len(sparse_m) - rows.stop), (0, 0))
        depth, bound = (
            np.pad(maps[0, 0].cpu().numpy(), padding, "edge") for maps in (depth_m, bound_m)
        )
        return DepthPrediction(depth, bound, supported)
