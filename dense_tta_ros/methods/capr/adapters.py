"""CAPR's dual adapters: one residual layer on each branch, the identity at the start."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dense_tta_ros.errors import InputError
from dense_tta_ros.methods.capr.proxy import CrossAttentiveProxy
from dense_tta_ros.models.completion.base import CompletionModel, Estimate, Features
from dense_tta_ros.models.completion.checkpoint import Checkpoint
from dense_tta_ros.models.files import restore


class DualAdapted(CompletionModel):
    """A copy of a model, with what CAPR learns beside its weights."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        if not checkpoint.proxy:
            raise InputError(
                "the model has no proxy, which CAPR needs: run `dense-tta prepare` on it"
            )
        self.model = model = copy.deepcopy(checkpoint.model)
        self.image_channels, self.depth_channels = model.image_channels, model.depth_channels
        self.bottleneck_channels, self.null_colour = model.bottleneck_channels, model.null_colour
        self.static, self.needs_all_rows = model.static, model.needs_all_rows
        self.learnt_columns = model.learnt_columns
        self.image_adapter = nn.Conv2d(model.image_channels, model.image_channels, 3, padding=1)
        self.depth_adapter = nn.Linear(model.depth_channels, model.depth_channels)
        for parameter in self.adapter_parameters():
            nn.init.zeros_(parameter)
        self.proxy = CrossAttentiveProxy(model.image_channels, model.depth_channels)
        restore(self.proxy, checkpoint.proxy)
        self.eval().requires_grad_(False)

    @property
    def bottleneck(self) -> nn.Module:
        return self.model.bottleneck

    def adapter_parameters(self) -> list[nn.Parameter]:
        return [*self.image_adapter.parameters(), *self.depth_adapter.parameters()]

    def arrange(self, sparse_depth_m: np.ndarray, device: torch.device) -> tuple[Tensor, ...]:
        return self.model.arrange(sparse_depth_m, device)

    def survey(self, image: Tensor, *points: Tensor) -> Any:
        return self.model.survey(image, *points)

    def encode(self, surveyed: Any) -> Features:
        image, depth, context = self.model.encode(surveyed)
        depth_change = self.depth_adapter(depth.movedim(1, -1)).movedim(-1, 1)
        return Features(image + self.image_adapter(image), depth + depth_change, context)

    def decode(self, features: Features) -> Estimate:
        return self.model.decode(features)
