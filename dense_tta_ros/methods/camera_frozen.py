"""Answering with a camera model. For segmentation and depth, this is the method `frozen`."""

import torch

from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.methods.inputs import image_tensor, in_precision
from dense_tta_ros.methods.tasks import TASKS
from dense_tta_ros.models.camera_model import CameraModel


class CameraPredictor:
    def __init__(self, model: CameraModel, device: torch.device, bf16: bool) -> None:
        self._model, self._device = model.to(device), device
        self._run = in_precision(model, bf16)

    @torch.no_grad()
    def predict(self, frame: Frame) -> Prediction:
        model = self._model
        rules = model.rules(frame.focal_px, frame.shape)
        output = self._run(rules.to_input(image_tensor(frame.image, self._device)))
        return TASKS[model.task].prediction(model, output, frame)
