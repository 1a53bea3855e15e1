"""Answering with a completion model. With no learner beside it, this is the method `frozen`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.frame import DepthPrediction, Frame
from dense_tta_ros.methods.bounds import completion_bound_m, farthest_m, relative_bound
from dense_tta_ros.methods.inputs import host_tensor, in_precision, rows_in_use, unit_image
from dense_tta_ros.methods.support import among_measurements
from dense_tta_ros.models.completion.base import CompletionModel
from dense_tta_ros.models.layers import resized
from dense_tta_ros.runtime.flat import Flat
from dense_tta_ros.runtime.graphs import Replayed
from dense_tta_ros.sensors.filters import remove_see_through


class ModelPredictor:
    def __init__(
        self, model: CompletionModel, device: torch.device, precision: torch.dtype
    ) -> None:
        self._model, self._device = model.to(device), device
        self.flat = Flat(dict(model.named_parameters()), device)
        self._run = in_precision(model, precision)
        self._answer = Replayed(self._maps, device, model.static)

    @torch.no_grad()
    def predict(self, frame: Frame) -> DepthPrediction:
        """The evidence is the points that the camera can see."""
        sparse_m = remove_see_through(frame.sparse_depth_m, frame.focal_px)
        if not sparse_m.max() > 0:
            return DepthPrediction.empty(sparse_m.shape)
        rows = rows_in_use(sparse_m, self._model)
        points = self._model.arrange(sparse_m[None, rows], self._device)
        metres, surface = self._answer(host_tensor(frame.image[rows]), *points)

        supported = among_measurements(sparse_m, frame.focal_px).copy()  # while a GPU works
        supported[rows] &= surface.cpu().numpy() | (sparse_m[rows] > 0)
        margins = (0, 0, rows.start, len(sparse_m) - rows.stop)
        depth_m, bound_m = F.pad(metres, margins, "replicate")[0].cpu().numpy()
        return DepthPrediction(depth_m, bound_m, supported, sparse_m)

    def _maps(self, image: Tensor, *points: Tensor) -> tuple[Tensor, Tensor]:
        """Return (1, 2, H, W) depth and its bound, and (H, W): where there is a surface."""
        estimate, shape = self._run(unit_image(image), *points), image.shape[:2]
        depth_m = resized(estimate.inverse_depth, shape).reciprocal_()
        share = resized(relative_bound(estimate.log_error), shape)
        bound_m = completion_bound_m(depth_m, share, farthest_m(estimate))
        return torch.cat([depth_m, bound_m], 1), resized(estimate.support_logit, shape)[0, 0] > 0
