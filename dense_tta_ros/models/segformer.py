"""transformers' SegFormer, with the linear part of its head done before the upsampling.

The head projects each stage, upsamples it, and fuses the four. All three steps are linear, so
each stage can take its share of the fusion while it is still small.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Segformer(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, values: Tensor) -> Tensor:
        head = self.model.decode_head
        stages = self.model.segformer(values, output_hidden_states=True).hidden_states
        projections: Any = next(x for x in head.children() if isinstance(x, nn.ModuleList))
        shares = head.linear_fuse.weight.flatten(1).chunk(len(stages), 1)[::-1]
        parts = []
        for stage, projection, share in zip(stages, projections, shares, strict=True):
            weight, bias = share @ projection.proj.weight, share @ projection.proj.bias
            parts.append(F.linear(stage.movedim(1, -1), weight, bias).movedim(-1, 1))
        fused = parts[0]
        with torch.autocast(values.device.type, enabled=False):  # it would upsample in fp32
            for part in parts[1:]:
                fused = fused + F.interpolate(part, fused.shape[2:], mode="bilinear")
        return head.classifier(head.batch_norm(fused).relu())
