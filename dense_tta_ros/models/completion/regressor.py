"""What the published completion networks share: they map an image and metres to plain metres.

They take only some sizes and state no error. This makes a `CompletionModel` of one.
"""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.models.camera.base import local_range
from dense_tta_ros.models.camera.outputs import MAX_DEPTH_M, MIN_DEPTH_M
from dense_tta_ros.models.completion.base import CompletionModel, Estimate, Features

MAX_PIXELS = 960 * 540  # larger images are shrunk: these networks work at full resolution
MIN_SIDE = 32
# The expected error of log depth: on a smooth surface, and per unit of what speaks against one.
SMOOTH_ERROR, EDGE_ERROR, DISSENT_ERROR = 0.004, 0.2, 0.2


class Survey(NamedTuple):
    """A network's input. Maps are (B, C, H, W).

    Attributes:
        image, sparse_m: padded below and to the right.
        nearest_m: the depth of the nearest point, not padded.
        own: whatever the network has worked out from the points.
    """

    image: Tensor
    sparse_m: Tensor
    nearest_m: Tensor
    own: Any = None


class Regressor(CompletionModel):
    """The context of its features is the `Survey` and whatever else `metres` needs."""

    size_multiple: int
    needs_all_rows = True
    rate_factor = 0.25
    learnt_columns = 0.35

    @abstractmethod
    def metres(self, image: Tensor, depth: Tensor, survey: Survey, rest: Any) -> Tensor:
        """Turn the two branches' features into (B, 1, H, W) depth, as large as the padded input."""

    def reaches(self, depth_m: Tensor) -> Tensor:
        """Return where a depth is one that the network can answer."""
        return depth_m <= MAX_DEPTH_M

    def arrange(self, sparse_depth_m: np.ndarray, device: torch.device) -> tuple[Tensor, ...]:
        items = [_shrunk(each) for each in sparse_depth_m]
        maps = (items, [_nearest_fill(each) for each in items])
        return tuple(torch.from_numpy(np.stack(each)[:, None]) for each in maps)

    def survey(self, image: Tensor, *points: Tensor) -> Survey:
        sparse_m, nearest_m = points
        shape = sparse_m.shape[2:]
        if image.shape[2:] != shape:
            image = F.interpolate(image, shape, mode="bilinear", antialias=True)
        below, right = (max(MIN_SIDE - side, -side % self.size_multiple) for side in shape)
        image = F.pad(image, (0, right, 0, below), "replicate")
        return Survey(image, F.pad(sparse_m, (0, right, 0, below)), nearest_m)

    def decode(self, features: Features) -> Estimate:
        survey, rest = features.context
        nearest_m = survey.nearest_m
        raw_m = self.metres(features.image, features.depth, survey, rest).float()
        raw_m = raw_m[..., : nearest_m.shape[2], : nearest_m.shape[3]]
        # The gradient passes the clamp, or a network that starts below zero would never learn.
        depth_m = raw_m.detach().clamp(MIN_DEPTH_M, MAX_DEPTH_M) + (raw_m - raw_m.detach())
        reached = self.reaches(nearest_m)
        depth_m = depth_m.where(reached, nearest_m)
        log_depth = depth_m.detach().log()
        dissent = (log_depth - nearest_m.log()).abs()
        error = SMOOTH_ERROR + EDGE_ERROR * local_range(log_depth) + DISSENT_ERROR * dissent
        return Estimate(1 / depth_m, error.log(), 2.0 * reached - 1)


def _shrunk(sparse_m: np.ndarray) -> np.ndarray:
    """Move the (H, W) points to at most MAX_PIXELS. Where several meet, the nearest stays."""
    sparse_m = np.where(sparse_m > 0, sparse_m, 0).astype(np.float32, copy=False)
    if sparse_m.size <= MAX_PIXELS:
        return sparse_m
    shape = [max(1, int(side * math.sqrt(MAX_PIXELS / sparse_m.size))) for side in sparse_m.shape]
    measured = np.nonzero(sparse_m)
    row, column = (
        ((position + 0.5) * new / old).astype(np.intp)
        for position, new, old in zip(measured, shape, sparse_m.shape, strict=True)
    )
    small_m = np.full(shape, np.inf, np.float32)
    np.minimum.at(small_m, (row, column), sparse_m[measured])
    return np.nan_to_num(small_m, posinf=0)


def _nearest_fill(sparse_m: np.ndarray) -> np.ndarray:
    _, label = cv2.distanceTransformWithLabels(
        (sparse_m == 0).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return sparse_m[sparse_m > 0][label - 1]  # labels count the points from 1 in raster order
