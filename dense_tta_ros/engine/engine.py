"""Predict and learn."""

from typing import cast

import torch

from dense_tta_ros.engine.assembly import assemble
from dense_tta_ros.engine.hardware import choose_device
from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.methods.contract import AdaptivePredictor
from dense_tta_ros.models.files import Weights
from dense_tta_ros.settings import Settings


class Engine:
    """Runs one method. One thread may call `predict` while another calls `learn`."""

    def __init__(self, settings: Settings) -> None:
        self.device = choose_device(settings.device)
        self._predictor, self._learner, bf16 = assemble(settings, self.device)
        self.precision = "bf16" if bf16 else "fp32"
        self._learn_stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._offered: Weights | None = None
        self._loaded: Weights | None = None

    @property
    def learns(self) -> bool:
        return self._learner is not None

    def predict(self, frame: Frame) -> Prediction:
        offered = self._offered
        if offered is not None and offered is not self._loaded:
            cast(AdaptivePredictor, self._predictor).load(offered)
            self._loaded = offered
        return self._predictor.predict(frame)

    def learn(self, frame: Frame, prediction: Prediction) -> bool:
        """Learn from a frame and its answer, and say whether it got a step.

        The next `predict` has the result.
        """
        if self._learner is None:
            return False
        if self._learn_stream is None:
            weights = self._learner.learn(frame, prediction.evidence)
        else:
            with torch.cuda.stream(self._learn_stream):
                weights = self._learner.learn(frame, prediction.evidence)
            self._learn_stream.synchronize()
        if weights is not None:
            self._offered = weights
        return weights is not None
