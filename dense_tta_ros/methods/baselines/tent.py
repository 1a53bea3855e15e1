"""TENT (Wang et al., ICLR 2021): normalisation scales and shifts learn to lower the entropy."""

from torch import Tensor, nn

from dense_tta_ros.errors import InputError
from dense_tta_ros.methods.baselines.norm import use_frame_statistics
from dense_tta_ros.methods.method import Example, Method


class Tent(Method):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        others = [x for x in model.modules() if isinstance(x, nn.LayerNorm | nn.GroupNorm)]
        for layer in use_frame_statistics(model) + others:
            layer.requires_grad_()
        if not any(each.requires_grad for each in model.parameters()):
            raise InputError("the method tent trains normalisation layers, and the model has none")

    def loss(self, example: Example) -> Tensor:
        log_belief = self.model(*example.inputs).log_softmax(1)
        return -(log_belief.exp() * log_belief).sum(1).mean()
