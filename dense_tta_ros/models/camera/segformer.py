"""transformers' SegFormer, with the linear part of its head done before the upsampling.

The head projects each stage, upsamples it, and fuses the four. All three steps are linear, so
each stage can take its share of the fusion while it is still small.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.models.camera.base import Network


class Segformer(Network):
    static = True

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        for layer in model.segformer.modules():
            if isinstance(layer, nn.Conv2d):
                layer.register_forward_pre_hook(_channels_last)

    def backbone(self, embedded: Tensor) -> Tensor:
        """Return the fused stages, as (B, h, w, C)."""
        head = self.model.decode_head
        stages = self.model.segformer(embedded, output_hidden_states=True).hidden_states
        projections: Any = next(x for x in head.children() if isinstance(x, nn.ModuleList))
        shares = head.linear_fuse.weight.flatten(1).chunk(len(stages), 1)[::-1]
        parts = []
        for stage, projection, share in zip(stages, projections, shares, strict=True):
            weight, bias = share @ projection.proj.weight, share @ projection.proj.bias
            cells = stage.permute(0, 2, 3, 1).contiguous()
            parts.append(F.linear(cells, weight, bias).permute(0, 3, 1, 2))
        fused, *coarser = parts
        with torch.autocast(embedded.device.type, enabled=False):  # it would upsample in fp32
            # Out of place once: writing to a view makes the backward pass copy all of it.
            fused = F.interpolate(coarser.pop(), fused.shape[2:], mode="bilinear").add_(fused)
            for part in coarser:
                fused += F.interpolate(part, fused.shape[2:], mode="bilinear")
        return fused.permute(0, 2, 3, 1)

    def decode(self, *features: Tensor) -> Tensor:
        norm, classifier = self.head_layers()
        return classifier(norm(features[0].movedim(-1, 1)).relu_())

    def head_layers(self) -> list[nn.Module]:
        return [self.model.decode_head.batch_norm, self.model.decode_head.classifier]


def _channels_last(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Tokens lie so already, but with a batch stride that hides it from the convolutions."""
    if torch.jit.is_tracing():
        return inputs[0]
    cells = inputs[0].movedim(1, -1)
    return cells.reshape(-1).view(cells.shape).movedim(-1, 1)
