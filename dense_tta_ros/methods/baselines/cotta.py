"""CoTTA (Wang et al., CVPR 2022): a mean teacher over many views, and a stochastic restore."""

import copy

from torch import Tensor

from dense_tta_ros.methods.ensemble import ensemble
from dense_tta_ros.methods.method import Example, Method
from dense_tta_ros.methods.tasks import TASKS
from dense_tta_ros.models.camera.base import CameraModel
from dense_tta_ros.models.layers import resized
from dense_tta_ros.settings.methods import CONFIDENCE


class ManyViews(Method):
    """The teacher answers from 14 views of the image, and the student learns that from one."""

    teacher_decay = 0.999

    def __init__(self, model: CameraModel, source: CameraModel) -> None:
        super().__init__(model)
        self.source, self.task = source, TASKS[model.task]

    def forward(self, values: Tensor) -> Tensor:
        return self.model(values)

    def answer(self, example: Example) -> Tensor:
        shape = example.preprocessing.padded_shape(example.shape)
        unadapted = self.source(*example.inputs)
        return ensemble(self.task, self, example.input_at, shape, unadapted, CONFIDENCE)

    def loss(self, example: Example) -> Tensor:
        output = resized(self(*example.inputs), example.answer.shape)
        return self.task.disagreement(output, example.answer, balance=0)


class Cotta(ManyViews):
    restore = 0.01

    def __init__(self, model: CameraModel) -> None:
        super().__init__(model, copy.deepcopy(model))
        model.requires_grad_()
