"""Monocular depth taught by LiDAR, whose points never reach the model's input."""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.frame import Frame
from dense_tta_ros.methods.contract import Comparison, compared
from dense_tta_ros.methods.descent import Descent
from dense_tta_ros.methods.inputs import in_precision
from dense_tta_ros.methods.losses import SUPPORT_WEIGHT, log_depth_loss
from dense_tta_ros.methods.prompted import Prompted
from dense_tta_ros.methods.targets import (
    at_targets,
    mark_sheet,
    target_depths,
    target_list,
)
from dense_tta_ros.methods.tasks import MonocularDepth
from dense_tta_ros.runtime.graphs import Replayed
from dense_tta_ros.settings import Settings

SCALE_DECAY = 0.5
REMEMBERED_FRAMES = 8
RECALLED_FRAMES = 2  # between two steps on the newest


class LidarTutor:
    """Corrects the scale at once, and the weights by a few steps.

    If the model has a head that can run alone, it trains that, on features kept from the answers.
    """

    def __init__(
        self,
        student: Prompted,
        source: Prompted,
        trained: Iterable[Tensor],
        settings: Settings,
        precision: torch.dtype,
    ) -> None:
        self._model, self._log_scale = student.model, student.log_scale
        self._head = student.head
        self._run, self._run_source = (
            in_precision(each.head or each.model, precision) for each in (student, source)
        )
        self._compares = settings.guard.enabled
        parameters = self._head.parameters() if self._head else trained
        self.descent = Descent([(parameters, settings.svdp.lidar_lr)], 1, precision, (0.5, 0.99))
        self._replayed_step = Replayed(self._step, self._log_scale.device, self._model.static)
        self.exercises: deque[tuple] = deque(maxlen=REMEMBERED_FRAMES)
        self._rng = np.random.default_rng(settings.seed)

    def teach(
        self, frame: Frame, targets_m: np.ndarray, inputs: Sequence[Tensor], answer: Tensor
    ) -> Comparison | None:
        """Take the inputs of the head, or else of the model, and the output that they gave."""
        margins = self._model.preprocessing.margins(frame.shape)
        targets = target_list(targets_m, answer.device, margins).to(answer.device)
        correction = self._model.log_correction(frame.focal_px, frame.shape)
        newest = (correction, targets, (answer[:, 2:] > 0).float(), *inputs)
        scale_rate = 1 - SCALE_DECAY if self.exercises else 1
        self.exercises.append(newest)
        sheets = self._replayed_step(scale_rate, *newest)
        if self._head:
            for index in self._rng.integers(len(self.exercises), size=RECALLED_FRAMES):
                self._replayed_step(0, *self.exercises[index])
            self._replayed_step(0, *newest)
        return compared(sheets)

    def _step(
        self,
        scale_rate: float,
        correction: float,
        targets: Tensor,
        surface: Tensor,
        *inputs: Tensor,
    ) -> list[Tensor]:
        """A frame's first step, which has a `scale_rate`, also returns its mark sheets."""
        output, truth_m, sheets = self._run(*inputs), target_depths(targets), []
        there = MonocularDepth.zoomed(at_targets(output[:, :2], targets), correction)
        if scale_rate:
            with torch.no_grad():
                sheets.append(_sheet(there, self._log_scale, targets))
                if self._compares:
                    unadapted = at_targets(self._run_source(*inputs)[:, :2], targets)
                    sheets.append(_sheet(unadapted, correction, targets))
                misses = (truth_m.log() - there[:, :1]).where(truth_m > 0, torch.nan)
                miss = misses.flatten().nanmedian(0).values
                self._log_scale.lerp_(miss.where(miss.isfinite(), self._log_scale), scale_rate)
        # No point lies on the sky, so only the earlier answer can keep it marked.
        support = F.binary_cross_entropy_with_logits(output[:, 2:], surface)
        loss = log_depth_loss(MonocularDepth.zoomed(there, self._log_scale), truth_m)
        self.descent.step(loss + SUPPORT_WEIGHT * support)
        return sheets


def _sheet(there: Tensor, log_zoom: float | Tensor, targets: Tensor) -> Tensor:
    metric = MonocularDepth.zoomed(there, log_zoom)
    cost = log_depth_loss(metric, target_depths(targets))
    depth_m = metric[:, :1].exp()
    return mark_sheet(cost, depth_m, depth_m * MonocularDepth.doubt(metric), targets)
