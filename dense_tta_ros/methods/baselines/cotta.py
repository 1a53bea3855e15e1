"""CoTTA (Wang et al., CVPR 2022): a mean teacher over many views, and a stochastic restore."""

import copy

from torch import Tensor

from dense_tta_ros.methods.method import Example, Method
from dense_tta_ros.methods.views import is_sure, pooled, view_outputs
from dense_tta_ros.models.camera.base import CameraModel
from dense_tta_ros.models.layers import resized
from dense_tta_ros.settings.methods import CONFIDENCE


class ManyViews(Method):
    """The teacher answers from 14 views of the image, and the student learns that from one."""

    teacher_decay = 0.999

    def __init__(self, model: CameraModel, source: CameraModel) -> None:
        super().__init__(model)
        self.source, self.meaning = source, model.meaning

    def forward(self, values: Tensor) -> Tensor:
        return self.model(values)

    def answer(self, example: Example) -> Tensor:
        shape = example.preprocessing.padded_shape(example.shape)
        sure = is_sure(self.meaning, self.source(*example.inputs), shape, CONFIDENCE)
        return pooled(self.meaning, view_outputs(self.meaning, self, example.input_at, shape), sure)

    def loss(self, example: Example) -> Tensor:
        output = resized(self(*example.inputs), example.answer.shape)
        return self.meaning.disagreement(output, example.answer, balance=0)


class Cotta(ManyViews):
    restore = 0.01

    def __init__(self, model: CameraModel) -> None:
        super().__init__(model, copy.deepcopy(model))
        model.requires_grad_()
