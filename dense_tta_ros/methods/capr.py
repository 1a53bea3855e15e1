"""CAPR (Cross-Attentive Proxy Refinement): one learning step a frame.

docs/methods.md says how each point that the paper leaves open is read.
"""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame
from dense_tta_ros.methods.adapters import DualAdapted
from dense_tta_ros.methods.bounds import completion_bound_m, farthest_m, relative_bound
from dense_tta_ros.methods.contract import Step, compared
from dense_tta_ros.methods.descent import Descent
from dense_tta_ros.methods.gate import ChangeGate, Gate
from dense_tta_ros.methods.inputs import host_tensor, rows_in_use, unit_image
from dense_tta_ros.methods.losses import smoothness_loss, sparse_depth_loss, supervised_loss
from dense_tta_ros.methods.targets import (
    MIN_POINTS,
    at_targets,
    mark_sheet,
    target_depths,
    target_list,
)
from dense_tta_ros.methods.withhold import withheld_patches
from dense_tta_ros.models.completion.base import Estimate
from dense_tta_ros.models.completion.checkpoint import Checkpoint
from dense_tta_ros.models.layers import resized
from dense_tta_ros.runtime.flat import Flat
from dense_tta_ros.runtime.graphs import Replayed
from dense_tta_ros.settings import Settings

MAX_GRADIENT_NORM = 1.0
# Short gaps stand for pixels near a beam, and long ones for pixels between two. A model that
# learns from one kind alone gets worse at the other.
PATCH_SIZES = ((0.8, 3.0), (0.8, 30.0))


class Capr:
    def __init__(self, checkpoint: Checkpoint, settings: Settings, device: torch.device) -> None:
        self._settings, self._device = settings.capr, device
        self._rng = np.random.default_rng(settings.seed)
        self._student = student = DualAdapted(checkpoint).to(device)
        self.flat = Flat(dict(student.named_parameters()), device)
        self._averaged = self.flat.values.clone()
        self._latest: Tensor | None = None  # the weights of the last step, if they still stand
        self._source = copy.deepcopy(student.model) if settings.guard.enabled else None

        own = settings.capr
        rates = [
            (student.image_adapter.parameters(), own.adapter_lr),
            (student.depth_adapter.parameters(), own.adapter_lr * own.depth_adapter),
            (student.proxy.lora_parameters(), own.lora_lr),
            (student.model.parameters(), own.model_lr),
        ]
        if not (groups := [(each, rate * student.model.pace) for each, rate in rates if rate]):
            raise InputError("every learning rate is 0; use the method 'frozen' to learn nothing")
        self._descent = Descent(groups, MAX_GRADIENT_NORM)
        self._replayed_step = Replayed(self._step, device, student.static)
        self.forget()

    def learn(
        self, frame: Frame, visible_m: np.ndarray | None, targets_m: np.ndarray
    ) -> Step | None:
        if not self._gate.wants_frame() and self._latest is not None:
            return Step(self._latest, False, None)
        if visible_m is None or not (example := self._example(frame, visible_m, targets_m)):
            return None
        figures, weights, *sheets = self._replayed_step(self._gate.is_open, *example)
        (watched, taken), self._latest = figures.tolist(), weights
        if math.isfinite(watched):
            self._gate.observe(watched)
        return Step(weights, bool(taken), compared(sheets))

    def rewind(self, weights: Tensor, anchor: Tensor) -> None:
        self.flat.values.copy_(weights)
        self._averaged.copy_(weights)
        self._latest = None

    def forget(self) -> None:
        self._descent.forget()
        self._gate = {
            "error": ChangeGate(),
            "proxy": Gate(*self._student.proxy.source_losses.tolist()),
            "none": Gate(-math.inf, -math.inf),
        }[self._settings.gate]

    def set_pace(self, pace: float) -> None:
        self._descent.set_pace(pace)

    def _example(
        self, frame: Frame, visible_m: np.ndarray, targets_m: np.ndarray
    ) -> tuple[Tensor | None, ...]:
        """Return the arguments of `_step`, or nothing for too few points."""
        settings, rows = self._settings, rows_in_use(visible_m, self._student)
        visible_m = visible_m[rows]
        share = settings.withheld_share / len(PATCH_SIZES)
        withheld = withheld_patches(visible_m, share, self._rng, PATCH_SIZES)
        input_m = visible_m * ~withheld
        if np.count_nonzero(input_m > 0) < MIN_POINTS:
            return ()
        fitted = settings.sparse_weight or settings.smoothness_weight
        return (
            host_tensor(frame.image[rows]),
            target_list(targets_m[rows] * withheld, self._device),
            host_tensor(input_m)[None, None] if fitted else None,
            *self._student.arrange(input_m[None], self._device),
        )

    def _step(
        self,
        stepping: bool,
        image: Tensor,
        targets: Tensor,
        input_m: Tensor | None,
        *points: Tensor,
    ) -> Sequence[Tensor]:
        """Return the gate's signal with whether a step was taken, the weights and mark sheets."""
        settings, student, image = self._settings, self._student, unit_image(image)
        surveyed = student.survey(image, *points)
        with torch.set_grad_enabled(stepping):
            features = student.encode(surveyed)
            proxy_loss = student.proxy.loss(features.image, features.depth)
            if not (stepping or settings.withheld_share or settings.gate == "error"):
                # Only the gate wants to know of this frame.
                return torch.stack([proxy_loss, 0 * proxy_loss]), self._averaged.clone()
            estimate = student.decode(features)
            error, *sheets = _examined(estimate, targets)
        if source := self._source:
            with torch.no_grad():
                sheets.append(_examined(source.decode(source.encode(surveyed)), targets)[1])

        taken = error.new_zeros(())
        if stepping:
            # Relative to itself, so that one setting suits a room and a street alike.
            loss = error / (error.detach() + 1e-3) + settings.proxy_weight * proxy_loss
            loss = loss + settings.identity_weight * self._distance_from_identity()
            if input_m is not None:
                depth_m = 1 / resized(estimate.inverse_depth, input_m.shape)
                loss = loss + settings.sparse_weight * sparse_depth_loss(depth_m, input_m)
                loss = loss + settings.smoothness_weight * smoothness_loss(depth_m, image)
            taken = self._descent.step(loss).float()
            self._averaged.lerp_(self.flat.values, 1 - settings.averaging)
        watched = error if settings.gate == "error" else proxy_loss
        return torch.stack([watched.detach(), taken]), self._averaged.clone(), *sheets

    def _distance_from_identity(self) -> Tensor:
        """Return the squared size of what the adapters and LoRA add."""
        changes = [
            *self._student.adapter_parameters(),
            *(layer.update() for layer in self._student.proxy.lora_layers()),
        ]
        return torch.stack([change.square().sum() for change in changes]).sum()


def _examined(estimate: Estimate, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the loss on the targets, and its mark sheet."""
    there = Estimate(*(at_targets(maps, targets) for maps in estimate))
    loss = supervised_loss(there, target_depths(targets)).sum()
    depth_m, share = 1 / there.inverse_depth.detach(), relative_bound(there.log_error.detach())
    bound_m = completion_bound_m(depth_m, share, farthest_m(estimate))
    return loss, mark_sheet(loss, depth_m, bound_m, targets)
