"""What a depth completion network offers to the methods that run and adapt it."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor, nn


class Features(NamedTuple):
    """The two branches before they meet, where CAPR taps them.

    Attributes:
        image: (B, image_channels, h, w), from the image alone.
        depth: (B, depth_channels, h, w), from the sparse depth alone.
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
    """A network with an image branch and a depth branch."""

    image_channels: int
    depth_channels: int

    @abstractmethod
    def encode(self, image: Tensor, sparse_depth_m: Tensor) -> Features:
        """Take (B, 3, H, W) RGB in 0-1 and (B, 1, H, W) depth with at least one point each."""

    @abstractmethod
    def decode(self, features: Features) -> Estimate:
        """Fuse the branches into dense depth."""

    def forward(self, image: Tensor, sparse_depth_m: Tensor) -> Estimate:
        return self.decode(self.encode(image, sparse_depth_m))
