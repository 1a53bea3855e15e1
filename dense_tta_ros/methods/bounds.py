"""From a model's expected error to the bound that 90% of errors stay within."""

import math

import torch
from torch import Tensor

from dense_tta_ros.models.completion.base import Estimate

LAPLACE_90 = math.log(10)  # 90% of a Laplace error lies within this many mean errors
FARTHEST_DEVIATIONS = 2.5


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
