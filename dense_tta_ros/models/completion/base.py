"""What a depth completion network offers to the methods that run and adapt it."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Features(NamedTuple):
    """The two branches before they meet, where CAPR taps them.

    Attributes:
        image: (B, image_channels, h, w) or a multiple of that size, from the image's branch.
        depth: (B, depth_channels, h, w), from the sparse depth alone. A cell is about 4x4 pixels.
        context: whatever else `decode` needs. Methods pass it on unread.
    """

    image: Tensor
    depth: Tensor
    context: Any


class Estimate(NamedTuple):
    """Maps of shape (B, 1, h, w) that span the input image, at the model's own resolution.

    Attributes:
        inverse_depth: in 1/m, positive. Planes are linear in it, so it resamples well.
        log_error: log of the expected absolute error of log depth.
        support_logit: positive where a surface within the sensor's reach is expected.
    """

    inverse_depth: Tensor
    log_error: Tensor
    support_logit: Tensor


class CompletionModel(nn.Module, ABC):
    """A network with an image branch and a depth branch.

    Attributes:
        static: whether all but `arrange` can be replayed as a CUDA graph.
        null_colour: the RGB that the model's own normalisation turns into zeros.
        needs_all_rows: if not, the rows above and below the points are cut off for speed.
        pace: multiplies learning rates, in training and in CAPR.
    """

    image_channels: int
    depth_channels: int
    bottleneck_channels: int
    static: bool
    null_colour: tuple[float, ...] = (0.0, 0.0, 0.0)
    needs_all_rows = False
    pace = 1.0

    @property
    @abstractmethod
    def bottleneck(self) -> nn.Module:
        """The layer, run once in `decode`, whose (B, C, h, w) output ProxyTTA embeds."""

    @abstractmethod
    def arrange(self, sparse_depth_m: np.ndarray, device: torch.device) -> tuple[Tensor, ...]:
        """Do the host's work on (B, H, W) depth images, with at least one point each."""

    @abstractmethod
    def survey(self, image: Tensor, *points: Tensor) -> Any:
        """Do the work that needs no weights on (B, 3, H, W) RGB in 0-1 and the arranged points."""

    @abstractmethod
    def encode(self, surveyed: Any) -> Features:
        """Run the two branches."""

    @abstractmethod
    def decode(self, features: Features) -> Estimate:
        """Fuse the branches into dense depth."""

    def forward(self, image: Tensor, *points: Tensor) -> Estimate:
        return self.decode(self.encode(self.survey(image, *points)))
