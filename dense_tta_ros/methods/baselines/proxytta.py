"""ProxyTTA (Park, Gupta and Wong, CVPR 2024): sparse depth alone predicts a source-like embedding.

An adaptation layer on the image features learns to bring the real embedding close to it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.errors import InputError
from dense_tta_ros.methods.baselines.norm import use_frame_statistics
from dense_tta_ros.methods.capr.adapters import DualAdapted
from dense_tta_ros.methods.method import Example, Method
from dense_tta_ros.models.completion.base import CompletionModel, Estimate
from dense_tta_ros.models.completion.checkpoint import Checkpoint
from dense_tta_ros.models.files import restore
from dense_tta_ros.models.layers import outputs_of, resized
from dense_tta_ros.models.losses import smoothness_loss, sparse_depth_loss

SMOOTHNESS_WEIGHT, PROXY_WEIGHT = 1.0, 0.2
CLOSE_ENOUGH = 0.3  # under this, the authors' code drops the proxy term


class ProxyHeads(nn.Module):
    """The paper's g, h and g', the last a moving average of the first."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = 1024 if channels >= 512 else 512
        self.online, self.predictor, self.target = (
            nn.Sequential(
                nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, width)
            )
            for inputs in (channels, width, channels)
        )
        self.target.requires_grad_(False).load_state_dict(self.online.state_dict())

    def loss(self, model: CompletionModel, *inputs: Tensor) -> tuple[Tensor, Estimate]:
        """Return the distance from the embedding to its proxy, and the model's estimate."""
        image, *points = inputs
        null = image.new_tensor(model.null_colour).view(3, 1, 1).expand_as(image).contiguous()
        with outputs_of([model.bottleneck]) as maps:
            with torch.no_grad():
                model(null, *points)
            estimate = model(image, *points)
        blind, seeing = (each.movedim(1, -1).flatten(0, 2) for each in maps)
        proxy, embedding = self.predictor(self.online(blind)), self.target(seeing)
        return 2 - 2 * F.cosine_similarity(proxy.float(), embedding.float()).mean(), estimate


class ProxyTtaFast(Method):
    def __init__(self, checkpoint: Checkpoint) -> None:
        if not checkpoint.heads:
            raise InputError("the model has no heads for ProxyTTA: run `dense-tta prepare` on it")
        super().__init__(DualAdapted(checkpoint))
        self.model.image_adapter.requires_grad_()
        self.heads = ProxyHeads(checkpoint.model.bottleneck_channels).eval().requires_grad_(False)
        restore(self.heads, checkpoint.heads)

    def loss(self, example: Example) -> Tensor:
        distance, estimate = self.heads.loss(self.model, *example.inputs)
        depth_m = 1 / resized(estimate.inverse_depth, example.shape)
        return (
            sparse_depth_loss(depth_m, example.sparse_depth_m)
            + SMOOTHNESS_WEIGHT * smoothness_loss(depth_m, example.image)
            + PROXY_WEIGHT * distance * (distance >= CLOSE_ENOUGH)
        )


class ProxyTta(ProxyTtaFast):
    """Batch normalisation learns too, and takes the frame's own statistics."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        for layer in use_frame_statistics(self.model.model):
            layer.requires_grad_()
