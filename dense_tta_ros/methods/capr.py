"""CAPR (Cross-Attentive Proxy Refinement): one learning step a frame.

docs/methods.md says how each point that the paper leaves open is read.
"""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame
from dense_tta_ros.methods.adapters import DualAdapted
from dense_tta_ros.methods.gate import ChangeGate, Gate
from dense_tta_ros.methods.inputs import depth_tensor, image_tensor, rows_in_use
from dense_tta_ros.methods.losses import (
    resized,
    smoothness_loss,
    sparse_depth_loss,
    supervised_loss,
)
from dense_tta_ros.methods.proxy import CrossAttentiveProxy
from dense_tta_ros.methods.trust import Trust
from dense_tta_ros.methods.withhold import withheld_patches
from dense_tta_ros.models.checkpoint import Checkpoint
from dense_tta_ros.models.files import Weights, restore
from dense_tta_ros.sensors.see_through import remove_see_through
from dense_tta_ros.settings import CaprSettings

MIN_POINTS = 30
MAX_GRADIENT_NORM = 1.0
# Short gaps stand for pixels near a beam, and long ones for pixels between two. A model that
# learns from one kind alone gets worse at the other.
PATCH_SIZES = ((0.8, 3.0), (0.8, 30.0))


class Capr:
    def __init__(
        self, checkpoint: Checkpoint, settings: CaprSettings, device: torch.device, seed: int
    ) -> None:
        if not checkpoint.proxy:
            raise InputError(
                "the model has no proxy, which CAPR needs: run `dense-tta prepare` on it"
            )
        self._settings, self._device = settings, device
        self._rng = np.random.default_rng(seed)
        self._student = student = DualAdapted(copy.deepcopy(checkpoint.model)).to(device).eval()
        self._proxy = (
            CrossAttentiveProxy(student.image_channels, student.depth_channels).to(device).eval()
        )
        restore(self._proxy, checkpoint.proxy)
        self._gate = (
            ChangeGate() if settings.gate == "error" else Gate(*self._proxy.source_losses.tolist())
        )

        rates = [
            (student.image_adapter.parameters(), settings.adapter_lr),
            (student.depth_adapter.parameters(), settings.adapter_lr * settings.depth_adapter),
            (self._proxy.lora_parameters(), settings.lora_lr),
            (student.model.parameters(), settings.model_lr),
        ]
        groups = [{"params": list(parameters), "lr": rate} for parameters, rate in rates if rate]
        if not groups:
            raise InputError("every learning rate is 0; use the method 'frozen' to learn nothing")
        self._optimizer = torch.optim.Adam(groups, fused=True)
        self._trained = [
            parameter for group in self._optimizer.param_groups for parameter in group["params"]
        ]
        for parameter in (*student.parameters(), *self._proxy.parameters()):
            parameter.requires_grad_(any(parameter is trained for trained in self._trained))
        self._start = {
            name: each.detach().clone()
            for name, each in student.named_parameters()
            if each.requires_grad
        }
        self._averaged = self._start
        self._source = copy.deepcopy(checkpoint.model).to(device).eval().requires_grad_(False)
        self._trust = (
            Trust(settings.min_gain) if settings.min_gain and settings.withheld_share else None
        )

    def learn(self, frame: Frame, _: None = None) -> Weights | None:
        example = self._example(frame)
        if example is None:
            return None
        image, sparse_m, withheld_m = example
        settings = self._settings
        stepping = self._gate.is_open or settings.gate == "none"
        with torch.set_grad_enabled(stepping):
            features = self._student.encode(image, sparse_m)
            estimate = self._student.decode(features)
            proxy_loss = self._proxy.loss(features.image, features.depth)
            error = supervised_loss(estimate, withheld_m).sum()
        if not math.isfinite(watched := (error if settings.gate == "error" else proxy_loss).item()):
            return None
        self._gate.observe(watched)
        if not stepping:
            return None

        # Relative to itself, so that one setting suits a room and a street, and no frame dominates.
        loss = error / (error.detach() + 1e-3)
        loss = loss + settings.proxy_weight * proxy_loss + settings.identity_weight * self._drift()
        if settings.sparse_weight or settings.smoothness_weight:
            depth_m = 1 / resized(estimate.inverse_depth, sparse_m.shape)
            loss = loss + settings.sparse_weight * sparse_depth_loss(depth_m, sparse_m)
            loss = loss + settings.smoothness_weight * smoothness_loss(depth_m, image)
        self._optimizer.zero_grad()
        loss.backward()
        if not torch.nn.utils.clip_grad_norm_(self._trained, MAX_GRADIENT_NORM).isfinite():
            return None
        self._optimizer.step()
        trust = 1.0
        if self._trust:
            source_error = supervised_loss(self._source(image, sparse_m), withheld_m)
            trust = self._trust.observe(error.item(), source_error.item())
        return self._served(trust)

    def _example(self, frame: Frame) -> tuple[Tensor, Tensor, Tensor] | None:
        """Return the image, the input points and the withheld ones, or None for too few points."""
        visible_m = remove_see_through(frame.sparse_depth_m, frame.focal_px)
        share = self._settings.withheld_share / len(PATCH_SIZES)
        withheld = np.logical_or.reduce(
            [withheld_patches(visible_m, share, self._rng, size) for size in PATCH_SIZES]
        )
        input_m = visible_m * ~withheld
        if np.count_nonzero(input_m > 0) < MIN_POINTS:
            return None
        rows = rows_in_use(visible_m)
        return (
            image_tensor(frame.image[rows], self._device),
            depth_tensor(input_m[rows], self._device),
            depth_tensor((visible_m * withheld)[rows], self._device),
        )

    def _drift(self) -> Tensor:
        """Return the squared distance of the adapters and LoRA from the identity."""
        changes = [
            *self._student.adapter_parameters(),
            *(layer.update() for layer in self._proxy.lora_layers()),
        ]
        return torch.stack([change.square().sum() for change in changes]).sum()

    def _served(self, trust: float) -> Weights:
        """Move the average towards the student. New tensors: the old may be in use."""
        latest = dict(self._student.named_parameters())
        step = 1 - self._settings.averaging
        self._averaged = {
            name: each.lerp(latest[name].detach(), step) for name, each in self._averaged.items()
        }
        return {name: each.lerp(self._averaged[name], trust) for name, each in self._start.items()}
