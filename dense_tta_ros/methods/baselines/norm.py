"""BN adapt: batch normalisation takes its statistics from the frame itself. Nothing is learnt."""

from functools import partial
from typing import Any

from torch import Tensor, nn

from dense_tta_ros.errors import InputError
from dense_tta_ros.methods.method import Method

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class Norm(Method):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        if not use_frame_statistics(model):
            raise InputError("the method norm changes batch normalisation, and the model has none")


def use_frame_statistics(model: nn.Module) -> list[nn.Module]:
    """Make every batch normalisation do so, in eval mode too. Returns those layers."""
    layers: list[Any] = [layer for layer in model.modules() if isinstance(layer, BATCH_NORMS)]
    for layer in layers:
        layer.register_forward_pre_hook(partial(_choose, (layer.running_mean, layer.running_var)))
        layer.running_mean = layer.running_var = None
        layer.track_running_stats = False
    return layers


def _choose(source: tuple[Tensor, Tensor], layer: Any, inputs: tuple[Tensor]) -> None:
    """After global pooling, one frame has one value a channel, and so no statistics."""
    single = inputs[0].numel() <= layer.num_features
    layer.running_mean, layer.running_var = source if single else (None, None)
