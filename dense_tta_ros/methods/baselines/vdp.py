"""VDP (Gan et al., AAAI 2023): the model stays, and two patches added to the image learn.

One is free to follow the domain. The other is held where it mattered in earlier domains.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.methods.baselines.cotta import ManyViews
from dense_tta_ros.methods.method import Example
from dense_tta_ros.models.camera.base import CameraModel

SIDE_PX = 30
DOMAIN_CHANGE = 0.25  # in the answer's mean confidence, from one frame to the next
HOMEOSTASIS, DAMPING = 1.0, 0.01


class Vdp(ManyViews):
    def __init__(self, model: CameraModel) -> None:
        super().__init__(model, source=model)
        self.specific, self.agnostic = (
            nn.Parameter(torch.zeros(3, SIDE_PX, SIDE_PX)) for _ in range(2)
        )

    def forward(self, values: Tensor) -> Tensor:
        for prompt in (self.specific, self.agnostic):
            down, across = (side - SIDE_PX for side in values.shape[2:])
            top, left = (int(torch.rand(()) * (room + 1)) for room in (down, across))
            values = values + F.pad(prompt, (left, across - left, top, down - top))
        return self.model(values)

    def forget(self) -> None:
        self._doubt: float | None = None
        self._importance = self._contribution = self._gradient = torch.zeros_like(self.agnostic)

    def loss(self, example: Example) -> Tensor:
        now, doubt = (
            self.agnostic.detach().clone(),
            float(self.meaning.doubt(example.answer).mean()),
        )
        if self._doubt is None:
            self._settled = self._before = now
        # How much the moves of each value have lowered the loss in this domain.
        self._contribution = self._contribution - self._gradient * (now - self._before)
        if self._doubt is not None and abs(doubt - self._doubt) > DOMAIN_CHANGE:
            moved = (now - self._settled).square() + DAMPING
            self._importance = self._importance + self._contribution.clamp(min=0) / moved
            self._settled, self._contribution = now, torch.zeros_like(now)

        loss = super().loss(example)
        (self._gradient,) = torch.autograd.grad(loss, self.agnostic, retain_graph=True)
        self._doubt, self._before = doubt, now
        held = (self._importance * (self.agnostic - self._settled).square()).sum()
        return loss + HOMEOSTASIS * held
