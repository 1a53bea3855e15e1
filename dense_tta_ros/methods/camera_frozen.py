"""Answering with a camera model. For segmentation and depth, this is the method `frozen`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.methods.inputs import host_tensor, in_precision, unit_image
from dense_tta_ros.methods.tasks import TASKS
from dense_tta_ros.models.camera.base import CameraModel
from dense_tta_ros.runtime.graphs import Replayed


class CameraPredictor:
    def __init__(self, model: CameraModel, device: torch.device, precision: torch.dtype) -> None:
        self._model, self._task = model.to(device), TASKS[model.task]
        self._run = in_precision(model, precision)
        self._answer = Replayed(self._maps, device, model.static)

    @torch.no_grad()
    def predict(self, frame: Frame) -> Prediction:
        return self._task.prediction(self._answer(host_tensor(frame.image), frame.focal_px))

    def _maps(self, image: Tensor, focal_px: float) -> Sequence[Tensor]:
        shape = image.shape[0], image.shape[1]
        output = self._run(self._model.rules(focal_px, shape).to_input(unit_image(image)))
        return self._task.maps(self._model, output, focal_px, shape)
