"""What a method is: one part that answers, and perhaps one that learns."""

from typing import Any, Protocol

from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.models.files import Weights


class Predictor(Protocol):
    def predict(self, frame: Frame) -> Prediction: ...


class AdaptivePredictor(Predictor, Protocol):
    def load(self, weights: Weights) -> None:
        """Answer with a learner's weights from now on."""


class Learner(Protocol):
    """Writes to no tensor that the predictor reads, so that the two can run in two threads."""

    def learn(self, frame: Frame, evidence: Any, /) -> Weights | None:
        """Take a frame and its prediction's `evidence`.

        Returns new weights for the predictor, or None if this frame got no step.
        """
