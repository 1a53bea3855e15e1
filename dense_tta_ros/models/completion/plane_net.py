"""The default completion model: a small U-Net that decides which points share a surface.

The network does not regress depth. For each 4x4 cell it weighs the measured points nearby, and
a plane is fitted through them in inverse depth. A flat surface comes out right under any
weights, so the network is spent on edges and outliers. It sees ratios of depths only, so a room
and a street are the same problem to it.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.models.completion.base import CompletionModel, Estimate, Features
from dense_tta_ros.models.completion.neighbours import (
    COUNT,
    FINE,
    Arranged,
    Neighbours,
    arrange,
    find_neighbours,
)
from dense_tta_ros.models.completion.plane_fit import fit_planes
from dense_tta_ros.models.layers import FoldedBlock, Pointwise
from dense_tta_ros.runtime.graphs import constant

CELL_PX = 4
MAX_CELLS = 36_000  # larger images get larger cells
WIDTHS = (24, 32, 48, 64)
KEY_CHANNELS = 4
HEADS = {
    "slot": COUNT,
    "query": KEY_CHANNELS,
    "terms": 6,
    "upsample": 4 * FINE**2,
    "error": 1,
    "support": 1,
}


class Context(NamedTuple):
    """What `survey` works out once about the points. Maps are (B, K or 1, h, w)."""

    neighbours: Neighbours
    colour: Tensor  # (B, 3, 2h, 2w), standardised
    base: Tensor  # inverse depth of a plane weighted by distance alone
    z: Tensor  # each neighbour's inverse depth over `base`, less one
    offset: Tensor  # z, squashed
    log_distance: Tensor
    residual: Tensor  # each neighbour's distance from that plane, squashed
    geometry: Tensor  # (B, 8, h, w)
    point_colour: Tensor  # (N, 3)
    contrast: Tensor  # how far each neighbour's colour is from the cell's


def _activation(channels: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


def _squash(ratio: Tensor) -> Tensor:
    """Compress relative depths so that steps of 1% and of 100% are both visible."""
    return ratio.abs().mul_(40).add_(1).log_().mul_(0.5).copysign_(ratio)


def _rows(maps: Tensor, index: Tensor) -> Tensor:
    """Read (B, C, h, w) maps at flat cell indices, as (N, C)."""
    return maps.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, index)


def _grid_for(height: int, width: int) -> tuple[int, int]:
    cell_px = max(CELL_PX, math.sqrt(height * width / MAX_CELLS))
    step = 2 ** (len(WIDTHS) - 1)
    rows, columns = (max(2, round(side / cell_px / step)) * step for side in (height, width))
    return rows, columns


class PlaneNet(CompletionModel):
    image_channels = 16
    depth_channels = 24
    bottleneck_channels = WIDTHS[-1]
    static = True

    def __init__(self) -> None:
        super().__init__()
        self.image_branch = nn.Sequential(
            FoldedBlock(3, 16, 4, FINE), FoldedBlock(16, self.image_channels)
        )
        self.depth_branch = Pointwise(2 * COUNT + 8, self.depth_channels)
        self.depth_activation = _activation(self.depth_channels)
        self.fuse = Pointwise(self.image_channels + self.depth_channels + COUNT, WIDTHS[0])
        self.fuse_activation = _activation(WIDTHS[0])
        levels = list(itertools.pairwise(WIDTHS))
        self.down = nn.ModuleList(FoldedBlock(fine, coarse, stride=2) for fine, coarse in levels)
        self.mix = nn.ModuleList(FoldedBlock(coarse, coarse) for _, coarse in levels)
        self.narrow = nn.ModuleList(Pointwise(coarse, fine) for fine, coarse in levels)
        self.up = nn.ModuleList(FoldedBlock(fine, fine) for fine, _ in levels)
        self.head = Pointwise(WIDTHS[0], sum(HEADS.values()))
        self.point_head = nn.Sequential(
            nn.Linear(WIDTHS[0] + 4, 32), nn.ReLU(inplace=True), nn.Linear(32, KEY_CHANNELS + 1)
        )
        self.head.weight.data *= 0.3
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def bottleneck(self) -> nn.Module:
        return self.mix[-1]

    def arrange(self, sparse_depth_m: np.ndarray, device: torch.device) -> Arranged:
        return arrange(sparse_depth_m, _grid_for(*sparse_depth_m.shape[1:]), device)

    def survey(self, image: Tensor, *points: Tensor) -> Context:
        rows, columns = _grid_for(*image.shape[2:])
        colour = F.interpolate(image, (rows * FINE, columns * FINE), mode="bilinear")
        thinned = colour[..., ::4, ::4]
        deviation, mean = torch.std_mean(thinned, dim=(1, 2, 3), keepdim=True)
        colour = (
            colour.sub_(mean).div_(deviation + 0.02).contiguous(memory_format=torch.channels_last)
        )

        near = find_neighbours(Arranged(*points))
        inverse = near.gather(near.inverse_depth)
        log_distance = (near.dx * near.dx).addcmul_(near.dy, near.dy).add_(0.3).log_()
        plain = fit_planes(near.dx, near.dy, inverse, torch.softmax(-1.5 * log_distance, 1), 0.05)
        base = plain.value.clamp(inverse.amin(1, keepdim=True), inverse.amax(1, keepdim=True))
        z = (inverse / base).sub_(1)
        residual = _squash(plain.residuals(near.dx, near.dy, inverse) / base)
        offset, point_colour = _squash(z), _rows(colour, near.fine_cell)
        geometry = [
            near.dx[:, :1],
            near.dy[:, :1],
            near.gap.log(),
            offset[:, :1],
            offset.amin(1, keepdim=True),
            offset.amax(1, keepdim=True),
            _squash(plain.slope_x / base),
            _squash(plain.slope_y / base),
        ]
        shape = (base, z, offset, log_distance, residual, torch.cat(geometry, 1))
        return Context(near, colour, *shape, point_colour, _contrast(near, colour, point_colour))

    def encode(self, context: Context) -> Features:
        depth = self.depth_branch(context.residual, context.log_distance, context.geometry)
        return Features(self.image_branch(context.colour), self.depth_activation(depth), context)

    def decode(self, features: Features) -> Estimate:
        context: Context = features.context
        near, point_colour, contrast = context.neighbours, context.point_colour, context.contrast
        fused = self._unet(
            self.fuse_activation(self.fuse(features.image, features.depth, contrast))
        )
        outputs = self.head.channels_first(fused).float().split([*HEADS.values()], 1)
        head = dict(zip(HEADS, outputs, strict=True))
        reach, likeness, target, focus, ridge, bend = head["terms"].split(1, 1)

        # A point weighs more if it is close, alike in colour and key, and at the expected depth.
        oddness = _squash(near.inverse_depth / _rows(context.base, near.cell)[:, 0] - 1)
        described = torch.cat([_rows(fused, near.cell), point_colour, oddness[:, None]], 1)
        trust, *keys = self.point_head(described).float().T.contiguous()
        logit = head["slot"] + near.gather(trust - sum(key * key for key in keys) / 2)
        for key, query in zip(keys, head["query"].split(1, 1), strict=True):
            logit.addcmul_(near.gather(key), query)
        logit.addcmul_(context.log_distance, -F.softplus(reach + 1.5))
        logit.addcmul_(contrast, -F.softplus(likeness))
        logit.addcmul_((context.offset - target).abs(), -F.softplus(2 * focus - 1))

        weight = torch.softmax(logit, 1)
        planes = fit_planes(
            near.dx, near.dy, context.z, weight, torch.exp(2 * ridge.clamp(-2, 3) - 3)
        )
        miss = planes.residuals(near.dx, near.dy, context.z).abs()
        spread = (weight * miss).sum(1, keepdim=True).detach().clamp(max=0.5) + 0.003

        ratio = (planes.value + 1 + bend * spread).clamp(
            (context.z.amin(1, keepdim=True) + 1) * 0.7, (context.z.amax(1, keepdim=True) + 1) * 1.4
        )
        return Estimate(
            _upsample(context.base * ratio, head["upsample"]),
            2 * head["error"] + spread.log() / 2 - 2,
            3 * head["support"],
        )

    def _unet(self, maps: Tensor) -> Tensor:
        skips = []
        for down, mix in zip(self.down, self.mix, strict=True):
            skips.append(maps)
            maps = down(maps)
            maps = maps + mix(maps)
        for narrow, up, skip in reversed([*zip(self.narrow, self.up, skips, strict=True)]):
            maps = F.interpolate(narrow(maps), scale_factor=2.0, mode="bilinear").add_(skip)
            maps = maps + up(maps)
        return maps


def _contrast(near: Neighbours, colour: Tensor, point_colour: Tensor) -> Tensor:
    cell_colour = F.avg_pool2d(colour, FINE).contiguous().split(1, 1)
    red, green, blue = (
        near.gather(of_point).sub_(of_cell).abs_()
        for of_point, of_cell in zip(point_colour.T.contiguous(), cell_colour, strict=True)
    )
    return red.add_(green).add_(blue).mul_(2).add_(1).log_()


def _upsample(values: Tensor, logits: Tensor) -> Tensor:
    """Double (B, 1, h, w) values. Each output blends its 4 nearest cells: bilinearly at logit 0."""
    batch, _, height, width = values.shape
    padded = F.pad(values, (1, 1, 1, 1), mode="replicate")
    sources = [
        padded[..., 1 + dy : 1 + dy + height, 1 + dx : 1 + dx + width]
        for down in (-1, 1)
        for right in (-1, 1)
        for dy, dx in ((0, 0), (0, right), (down, 0), (down, right))
    ]
    bilinear = constant((9, 3, 3, 1), values.device).log().view(4, 1, 1)
    weight = torch.softmax(2 * logits.reshape(batch, 4, 4, height, width) + bilinear, 2)
    return F.pixel_shuffle((weight * torch.cat(sources, 1).view_as(weight)).sum(2), FINE)
