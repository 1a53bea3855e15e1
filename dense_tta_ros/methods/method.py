"""The plain form of a method, an answer and a loss, which the rivals and users' own files take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from dense_tta_ros.models.camera.preprocessing import Shape


@dataclass(frozen=True)
class Example:
    """One frame, on the model's device.

    Attributes:
        image: (1, 3, H, W) RGB in 0-1. For completion, the rows that the model sees.
        inputs: what the model is called with.
        preprocessing: what made a camera model's input from `image`.
        answer: for a camera model's loss, the output that answered this frame.
        sparse_depth_m: for a loss, (1, 1, H, W) range data that the camera can see, 0 for none.
    """

    image: Tensor
    inputs: Sequence[Tensor]
    preprocessing: Any = None
    answer: Any = None
    sparse_depth_m: Any = None

    @property
    def shape(self) -> Shape:
        return self.image.shape[2], self.image.shape[3]

    def input_at(self, scale: float) -> Tensor:
        """Return a camera model's input, at `scale` times its usual size."""
        return self.preprocessing.to_input(self.image, scale)


class Method(nn.Module):
    """Gets a model in eval mode with nothing trainable, and marks what learns by `requires_grad`.

    It is then copied. One copy takes an Adam step a frame on `loss`. The other answers, with the
    marked parameters of the first.

    Attributes:
        teacher_decay: of the moving average by which those follow. 0: they are the same.
        restore: the chance, each step, that a learnt value returns to where it started.
    """

    teacher_decay = 0.0
    restore = 0.0

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def answer(self, example: Example) -> Tensor:
        """Return a camera model's output. For completion, `model` itself answers."""
        return self.model(*example.inputs)

    def loss(self, example: Example) -> Tensor | None:
        """Return what to minimise, or None for no step on this frame."""
        return None

    def forget(self) -> None:
        """Clear whatever `loss` keeps of earlier frames. It is called before the first too."""
