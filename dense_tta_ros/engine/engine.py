"""Predict and learn."""

import torch

from dense_tta_ros.engine.hardware import bf16_pays, choose_device
from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.methods.adapters import DualAdapted
from dense_tta_ros.methods.capr import Capr
from dense_tta_ros.methods.contract import Learner, Predictor
from dense_tta_ros.methods.frozen import ModelPredictor
from dense_tta_ros.methods.interpolate import Interpolator
from dense_tta_ros.models.checkpoint import Weights, load_checkpoint
from dense_tta_ros.settings import Settings


class Engine:
    """Runs one method. One thread may call `predict` while another calls `learn`."""

    def __init__(self, settings: Settings) -> None:
        self.device = choose_device(settings.device)
        self.precision = "fp32"
        self._predictor, self._learner = self._build(settings)
        self._learn_stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._offered: Weights | None = None
        self._loaded: Weights | None = None

    @property
    def learns(self) -> bool:
        return self._learner is not None

    def predict(self, frame: Frame) -> Prediction:
        offered = self._offered
        if offered is not None and offered is not self._loaded:
            self._predictor.load(offered)
            self._loaded = offered
        return self._predictor.predict(frame)

    def learn(self, frame: Frame) -> bool:
        """Learn from a frame, and say whether it got a step. The next `predict` has the result."""
        if self._learner is None:
            return False
        if self._learn_stream is None:
            weights = self._learner.learn(frame)
        else:
            with torch.cuda.stream(self._learn_stream):
                weights = self._learner.learn(frame)
            self._learn_stream.synchronize()
        if weights is not None:
            self._offered = weights
        return weights is not None

    def _build(self, settings: Settings) -> tuple[Predictor, Learner | None]:
        if settings.method == "interpolate":
            return Interpolator(), None
        checkpoint = load_checkpoint(settings.model)
        model, learner = checkpoint.model, None
        if settings.method != "frozen":
            model, learner = (
                DualAdapted(model),
                Capr(checkpoint, settings.capr, self.device, settings.seed),
            )
        if settings.precision == "bf16" or (
            settings.precision == "auto" and bf16_pays(settings.model, self.device)
        ):
            self.precision = "bf16"
        return ModelPredictor(model, self.device, self.precision == "bf16"), learner
