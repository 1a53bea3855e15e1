"""What a depth completion network offers to the methods that run and adapt it."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

LAPLACE_90 = math.log(10)  # 90% of a Laplace error lies within this many mean errors
FARTHEST_DEVIATIONS = 2.5
MIN_ROWS = 64
ROW_STEP = 16  # so that few shapes occur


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
        rate_factor: multiplies learning rates, in training and in CAPR.
        learnt_columns: the share of a frame's width that a step on withheld points looks at.
    """

    image_channels: int
    depth_channels: int
    bottleneck_channels: int
    static: bool
    null_colour: tuple[float, ...] = (0.0, 0.0, 0.0)
    needs_all_rows = False
    rate_factor = 1.0
    learnt_columns = 1.0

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

    def rows_in_use(self, sparse_depth_m: np.ndarray) -> slice:
        """Return a band of rows that holds the points, of which there must be some."""
        if self.needs_all_rows:
            return slice(0, len(sparse_depth_m))
        rows = np.flatnonzero(sparse_depth_m.max(axis=1))
        span = max(MIN_ROWS, int(rows[-1] + 1 - rows[0]))
        count = min(len(sparse_depth_m), span + -span % ROW_STEP)
        top = min(int(rows[0]), len(sparse_depth_m) - count)
        return slice(top, top + count)

    def forward(self, image: Tensor, *points: Tensor) -> Estimate:
        return self.decode(self.encode(self.survey(image, *points)))


def relative_bound(log_error: Tensor) -> Tensor:
    """Return the 90% bound of the error as a share of the depth."""
    return LAPLACE_90 * log_error.clamp(max=0).exp()


def farthest_m(estimate: Estimate) -> Tensor:
    """Return about how deep the scene is."""
    deviation_m, mean_m = torch.std_mean(1 / estimate.inverse_depth.detach())
    return mean_m + FARTHEST_DEVIATIONS * deviation_m


def completion_bound_m(depth_m: Tensor, share: Tensor, far_m: Tensor) -> Tensor:
    """Turn a relative bound into metres. A pixel in much doubt may lie on a far surface instead."""
    return (share * far_m).add_(depth_m).mul_(share)
