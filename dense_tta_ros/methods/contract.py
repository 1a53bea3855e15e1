"""What a method is: one part that answers, and perhaps one that learns."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.methods.targets import Marks, read_marks
from dense_tta_ros.runtime.flat import Flat


class Comparison(NamedTuple):
    """Marks on the same withheld points. The source's are taken only for a guard."""

    adapted: Marks
    source: Marks | None


def compared(sheets: Sequence[Tensor]) -> Comparison | None:
    """Read the adapted weights' mark sheet, and the source's if it follows."""
    marks = [read_marks(sheet) for sheet in sheets]
    if not marks or marks[0] is None:
        return None
    return Comparison(marks[0], marks[1] if len(marks) > 1 else None)


class Drift(NamedTuple):
    """How far answers to one image are from the source model's, with no points to judge by.

    Attributes:
        answer: of the weights that answered.
        collapse: the share that this answer has lost of a class, or of the range of depths.
        student: of the weights that learn, which run ahead of those. None if not examined.
    """

    answer: float
    collapse: float
    student: float | None = None


class Step(NamedTuple):
    """What came of a frame.

    Attributes:
        weights: what the learner offers now, laid out as its `flat` is. They never change.
        taken: whether the frame got a learning step.
        exam: of the learner as it stood before this frame.
    """

    weights: Tensor
    taken: bool
    exam: Comparison | Drift | None


class Predictor(Protocol):
    def predict(self, frame: Frame) -> Prediction: ...


class AdaptivePredictor(Predictor, Protocol):
    flat: Flat  # what it answers with


class Learner(Protocol):
    """Writes to no tensor that the predictor reads, so that the two can run in two threads."""

    flat: Flat

    def learn(self, frame: Frame, evidence: Any, targets_m: np.ndarray, /) -> Step | None:
        """Take a frame, its prediction's `evidence`, and the (H, W) depths that may teach.

        Returns None if the frame is of no use.
        """

    def rewind(self, weights: Tensor, anchor: Tensor) -> None:
        """Go on from `weights`. Self-training is to stay near `anchor`."""

    def forget(self) -> None:
        """Clear the optimiser, and whatever else remembers earlier frames."""

    def set_pace(self, pace: float) -> None:
        """Multiply the learning rates by `pace` from now on."""
