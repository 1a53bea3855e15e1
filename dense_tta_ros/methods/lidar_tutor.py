"""Monocular depth taught by LiDAR, whose points never reach the model's input."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.frame import Frame
from dense_tta_ros.methods.inputs import depth_tensor, in_precision
from dense_tta_ros.methods.losses import MAX_TARGET_M, SUPPORT_WEIGHT, log_depth_loss
from dense_tta_ros.models.camera_model import CameraModel
from dense_tta_ros.sensors.see_through import remove_see_through

MIN_POINTS = 30
SCALE_DECAY = 0.5
REMEMBERED_FRAMES = 8
RECALLED_FRAMES = 2  # between two steps on the newest


class _Exercise(NamedTuple):
    inputs: tuple[Tensor, ...]
    target_m: Tensor
    surface: Tensor


class LidarTutor:
    """Corrects the scale at once, and the weights by a few steps.

    Given a `head` that can run alone, it trains that, on features kept from the answers.
    """

    def __init__(
        self,
        model: CameraModel,
        head: nn.Module | None,
        parameters: Iterable[Tensor],
        lr: float,
        bf16: bool,
        seed: int,
    ) -> None:
        self._model, self._head, self._parameters = model, head, list(parameters)
        self._run = in_precision(head or model, bf16)
        self._optimizer = torch.optim.Adam(self._parameters, lr, betas=(0.5, 0.99), fused=True)
        self._memory: deque[_Exercise] = deque(maxlen=REMEMBERED_FRAMES)
        self._rng = np.random.default_rng(seed)
        self._shape = (0, 0)
        self.log_scale = torch.zeros((), device=self._parameters[0].device)

    def teach(self, frame: Frame, inputs: tuple[Tensor, ...], answer: Tensor) -> bool:
        """Take the inputs of the head, or else of the model, and the output that they gave."""
        visible_m = remove_see_through(frame.sparse_depth_m, frame.focal_px)
        visible_m[visible_m > MAX_TARGET_M] = 0
        if np.count_nonzero(visible_m) < MIN_POINTS:
            return False
        if frame.shape != self._shape:
            self._shape = frame.shape
            self._memory.clear()
        target_m = depth_tensor(visible_m, answer.device)
        correction = self._model.log_correction(frame.focal_px, frame.shape)
        misses = target_m.log() - correction - self._at_pixels(answer[:, :1])
        miss = misses.where(target_m > 0, torch.nan).nanmedian()
        if not miss.isfinite():
            return False
        self.log_scale = miss.lerp(self.log_scale, SCALE_DECAY if self._memory else 0)

        newest = _Exercise(inputs, target_m, (answer[:, 2:] > 0).float())
        self._memory.append(newest)
        self._step(newest, correction)
        if self._head:
            for index in self._rng.integers(len(self._memory), size=RECALLED_FRAMES):
                self._step(self._memory[index], correction)
            self._step(newest, correction)
        return True

    def _step(self, exercise: _Exercise, correction: float) -> None:
        output = self._run(*exercise.inputs)
        metric = torch.cat([output[:, :1] + correction + self.log_scale, output[:, 1:2]], 1)
        # No point lies on the sky, so only the earlier answer can keep it marked.
        support = F.binary_cross_entropy_with_logits(output[:, 2:], exercise.surface)
        loss = log_depth_loss(self._at_pixels(metric), exercise.target_m) + SUPPORT_WEIGHT * support
        self._optimizer.zero_grad()
        loss.backward()
        if torch.nn.utils.clip_grad_norm_(self._parameters, 1).isfinite():
            self._optimizer.step()

    def _at_pixels(self, maps: Tensor) -> Tensor:
        return self._model.preprocessing.to_image(maps, self._shape)
