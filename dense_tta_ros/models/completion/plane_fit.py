"""Weighted least-squares planes through each cell's neighbouring points."""

from typing import NamedTuple

import torch
from torch import Tensor


class Planes(NamedTuple):
    """z = value + slope_x * dx + slope_y * dy. Each is (B, 1, h, w)."""

    value: Tensor
    slope_x: Tensor
    slope_y: Tensor

    def residuals(self, dx: Tensor, dy: Tensor, z: Tensor) -> Tensor:
        return (
            (z - self.value)
            .addcmul_(self.slope_x, dx, value=-1)
            .addcmul_(self.slope_y, dy, value=-1)
        )


def fit_planes(dx: Tensor, dy: Tensor, z: Tensor, weight: Tensor, ridge: Tensor | float) -> Planes:
    """Minimise sum(weight * residual^2) + ridge * |slope|^2 over dim 1 of (B, K, h, w) inputs.

    The weights sum to one. The ridge levels a plane in any direction that its points leave open.
    """

    def total(values: Tensor) -> Tensor:
        return torch.sum(values, dim=1, keepdim=True)

    mean_x, mean_y, mean_z = total(weight * dx), total(weight * dy), total(weight * z)
    x, y = dx - mean_x, dy - mean_y
    weighted_x, weighted_y = weight * x, weight * y
    xx, xy, yy = total(weighted_x * x) + ridge, total(weighted_x * y), total(weighted_y * y) + ridge
    xz, yz = total(weighted_x * z), total(weighted_y * z)
    determinant = xx * yy - xy * xy
    slope_x, slope_y = (yy * xz - xy * yz) / determinant, (xx * yz - xy * xz) / determinant
    return Planes(mean_z - slope_x * mean_x - slope_y * mean_y, slope_x, slope_y)
