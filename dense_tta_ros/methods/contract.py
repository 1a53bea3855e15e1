"""What a method is: one part that answers, and perhaps one that learns."""

from typing import Protocol

from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.models.checkpoint import Weights


class Predictor(Protocol):
    def predict(self, frame: Frame) -> Prediction: ...

    def load(self, weights: Weights) -> None:
        """Answer with a learner's weights from now on."""


class Learner(Protocol):
    """Shares no tensor with the predictor, so that the two can run in different threads."""

    def learn(self, frame: Frame) -> Weights | None:
        """Return new weights for the predictor, or None if this frame got no step."""
