"""Losses on a model's estimate. Targets are (B, 1, H, W) metres, 0 where there is none."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.models.completion.base import Estimate
from dense_tta_ros.models.layers import resized

MAX_TARGET_M = 80.0  # farther returns are few, and their errors in metres would dominate
FAR_EMPHASIS = 0.7  # 0 weighs relative error and 1 weighs metres
SQUARED_WEIGHT = 0.5
# Free space where there is an obstacle is worse than the reverse, so doubt at an edge goes to
# the nearer surface. The margin keeps noise on smooth surfaces from causing a bias.
MISSED_OBSTACLE_WEIGHT, MISSED_OBSTACLE_MARGIN = 1.0, 0.03
ERROR_FLOOR = 1e-3
UNCERTAINTY_WEIGHT = 0.1
SUPPORT_WEIGHT = 0.1
RAREST_SHARE = 0.002  # of the pixels: a rarer class weighs little more


def supervised_loss(estimate: Estimate, target_m: Tensor) -> Tensor:
    """Return the scale-free depth error of each of the B items, with a term for its uncertainty."""
    known = (target_m > 0) & (target_m <= MAX_TARGET_M)
    counts = known.sum((1, 2, 3), keepdim=True).clamp(min=1)

    def item_mean(values: Tensor) -> Tensor:
        return (values * known).sum((1, 2, 3), keepdim=True) / counts

    truth_m, inverse = target_m.where(known, 1), resized(estimate.inverse_depth, target_m.shape)
    too_far = -torch.log(inverse * truth_m)
    error = too_far.abs()
    cost = error + MISSED_OBSTACLE_WEIGHT * torch.relu(too_far - MISSED_OBSTACLE_MARGIN)
    # The geometric mean makes a miss cost the same in either direction.
    distance_m = torch.sqrt(truth_m / inverse.detach())
    weighted = cost * (distance_m / item_mean(truth_m).clamp(min=1e-6)) ** FAR_EMPHASIS
    log_error = resized(estimate.log_error, target_m.shape)
    laplace = (error.detach() + ERROR_FLOOR) * torch.exp(-log_error) + log_error
    loss = item_mean(weighted * (1 + SQUARED_WEIGHT * error))
    # Only the gradient of the Laplace term is added, so the value stays an error.
    pull = UNCERTAINTY_WEIGHT * loss.detach() * item_mean(laplace - laplace.detach())
    return (loss + pull).flatten()


def log_depth_loss(output: Tensor, target_m: Tensor) -> Tensor:
    """Return the mean error of (B, 2+, H, W) log depth, with a term for its log expected error."""
    known = (target_m > 0) & (target_m <= MAX_TARGET_M)
    error = (output[:, :1] - target_m.clamp(min=1e-3).log()).abs()
    laplace = (error.detach() + ERROR_FLOOR) * torch.exp(-output[:, 1:2]) + output[:, 1:2]
    total = ((error + 0.1 * UNCERTAINTY_WEIGHT * (laplace - laplace.detach())) * known).sum(
        (1, 2, 3)
    )
    return (total / known.sum((1, 2, 3)).clamp(min=1)).mean()


def sparse_depth_loss(depth_m: Tensor, sparse_depth_m: Tensor) -> Tensor:
    """Return the mean absolute error, in metres, at the input's own points."""
    measured = sparse_depth_m > 0
    return ((depth_m - sparse_depth_m).abs() * measured).sum() / measured.sum()


def smoothness_loss(depth_m: Tensor, image: Tensor) -> Tensor:
    """Return the mean depth gradient, forgiven at image edges, which count in 0-255 levels."""
    along_x, along_y = (
        (
            depth_m.diff(dim=axis).abs()
            * torch.exp(-255 * image.diff(dim=axis).abs().mean(1, keepdim=True))
        ).mean()
        for axis in (3, 2)
    )
    return along_x + along_y


def support_loss(logit: Tensor, surface: Tensor, empty: Tensor) -> Tensor:
    """Blanking a surface is the worse mistake. Pixels that are in neither mask are not known."""
    return F.binary_cross_entropy_with_logits(logit, surface.float(), 2.0 * surface + empty)
