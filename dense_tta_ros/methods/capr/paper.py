"""CAPR as published. docs/methods.md says how each point that the paper leaves open is read."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dense_tta_ros.errors import InputError
from dense_tta_ros.methods.capr.adapters import DualAdapted
from dense_tta_ros.methods.capr.gate import ChangeGate, Gate
from dense_tta_ros.methods.method import Example, Method, Update
from dense_tta_ros.methods.optimiser import Optimiser
from dense_tta_ros.models.completion.base import Estimate
from dense_tta_ros.models.completion.checkpoint import Checkpoint
from dense_tta_ros.models.layers import resized
from dense_tta_ros.models.losses import smoothness_loss, sparse_depth_loss
from dense_tta_ros.runtime.flat import Weights
from dense_tta_ros.settings.methods import CaprSettings

MAX_GRADIENT_NORM = 1.0


class CaprPaper(Method):
    """Two adapters and the proxy's LoRA learn, on the frames that a gate lets through."""

    built_in = True

    def __init__(self, checkpoint: Checkpoint, settings: CaprSettings) -> None:
        super().__init__(DualAdapted(checkpoint))
        self.settings, self.teacher_decay = settings, settings.averaging

    def take_step(self, example: Example, *optimisers: Optimiser) -> Update | None:
        fitted = self.settings.sparse_weight or self.settings.smoothness_weight
        maps = (example.image, example.sparse_depth_m) if fitted else ()
        inputs, taken = (example.features, example.targets, *maps), None
        if self.gate.is_open:
            taken, watched = optimisers[0].minimise(self.objective, *inputs)
        else:
            with torch.no_grad():
                watched = self.watched(*inputs)
        if math.isfinite(level := float(watched)):
            self.gate.observe(level)
        return Update(self.teacher_decay, 0) if taken else None

    def objective(self, surveyed: Any, targets: Tensor | None, *maps: Tensor) -> Sequence[Tensor]:
        """Return the loss, and what the gate watches."""
        model, settings = self.model, self.settings
        features = model.encode(surveyed)  # through both adapters
        proxy_loss = model.proxy.loss(features.image, features.depth)  # Eq. 3-7
        estimate = model.decode(features)
        loss, watched = self.target_loss(estimate, targets, proxy_loss)
        loss = loss + settings.proxy_weight * proxy_loss
        loss = loss + settings.identity_weight * self.distance_from_identity()
        if maps:
            image, input_m = maps
            depth_m = 1 / resized(estimate.inverse_depth, input_m.shape)
            loss = loss + settings.sparse_weight * sparse_depth_loss(depth_m, input_m)
            loss = loss + settings.smoothness_weight * smoothness_loss(depth_m, image)
        return loss, watched

    def target_loss(self, estimate: Estimate, targets: Any, proxy_loss: Tensor) -> tuple[Any, Any]:
        """The paper has no targets, and its gate watches the proxy."""
        return 0, proxy_loss

    def watched(self, surveyed: Any, *_: Any) -> Tensor:
        features = self.model.encode(surveyed)
        return self.model.proxy.loss(features.image, features.depth)

    def distance_from_identity(self) -> Tensor:
        """Return the squared size of what the adapters and LoRA add."""
        changes = [
            *self.model.adapter_parameters(),
            *(layer.update() for layer in self.model.proxy.lora_layers()),
        ]
        return torch.stack([change.square().sum() for change in changes]).sum()

    def make_optimisers(self, rate: float) -> list[Optimiser]:
        model, own = self.model, self.settings
        rates = [
            (model.image_adapter.parameters(), own.adapter_lr),
            (model.depth_adapter.parameters(), own.adapter_lr * own.depth_adapter),
            (model.proxy.lora_parameters(), own.lora_lr),
            (model.model.parameters(), own.model_lr),
        ]
        if not (groups := [(x, y * model.model.rate_factor) for x, y in rates if y]):
            raise InputError("every learning rate is 0; use the method 'frozen' to learn nothing")
        return [Optimiser(groups, MAX_GRADIENT_NORM, static=model.static)]

    def learnt_weights(self) -> Weights:
        return dict(self.model.named_parameters())

    def wants_frame(self, ranged: bool, shift: float) -> bool:
        return self.gate.wants_frame()

    def forget(self) -> None:
        self.gate = {
            "error": ChangeGate(),
            "proxy": Gate(*self.model.proxy.source_losses.tolist()),
            "none": Gate(-math.inf, -math.inf),
        }[self.settings.gate]
