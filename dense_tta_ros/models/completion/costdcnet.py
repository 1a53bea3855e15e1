"""CostDCNet (Kam et al., ECCV 2022): depth as the expectation over a cost volume of 16 planes.

A 2D encoder sees colour and depth, and a sparse 3D encoder sees the points as voxels. Their
features fill a volume at 1/4 scale, which a 3D U-Net turns into costs. This is written from the
method's description and the released tensors, not from the authors' code, which is AGPL.
"""

import itertools
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.models.completion.base import Features
from dense_tta_ros.models.completion.regressor import Regressor, Survey
from dense_tta_ros.models.completion.sparse_conv import Pairs, SparseConv, find_pairs, halved

PLANES, CHANNELS, CELL_PX = 16, 16, 4
NYU_RANGE_M = 10.0
VOLUME_WIDTHS = (32, 48, 64, 80)


class Voxels(NamedTuple):
    """The points in the planes, at full, 1/2 and 1/4 scale.

    Attributes:
        residual: (N, 1) how far each point is behind its plane, in planes.
        within: the pairs of each scale.
        into: the pairs that lead to each scale: from the one before, or for the first from itself.
        cells: (M, 4) the voxels at 1/4 scale.
    """

    residual: Tensor
    within: list[Pairs]
    into: list[Pairs]
    cells: Tensor


class _PlaneBlock(nn.Module):
    """A residual block whose change is rectified before it is added. One that widens halves."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.conv1, self.norm1 = nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs)
        self.conv2, self.norm2 = nn.Conv2d(outputs, outputs, 3, 1, 1), nn.BatchNorm2d(outputs)
        shortcut = (nn.Conv2d(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs)) if stride > 1 else ()
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, maps: Tensor) -> Tensor:
        change = self.norm1(self.conv1(maps)).relu_()
        return (self.downsample(maps) + self.norm2(self.conv2(change)).relu_()).relu_()


class _PlaneEncoder(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(4, 64, 3, padding=1), nn.BatchNorm2d(64)
        self.relu = nn.ReLU(inplace=True)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_PlaneBlock(inputs, outputs), _PlaneBlock(outputs, outputs))
            for inputs, outputs in itertools.pairwise((64, 64, 96, 128))
        )
        self.conv2 = nn.Conv2d(128, CHANNELS, 1)


class _VoxelBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = SparseConv(inputs, outputs), nn.BatchNorm1d(outputs)
        self.conv2, self.norm2 = SparseConv(outputs, outputs), nn.BatchNorm1d(outputs)
        shortcut = [SparseConv(inputs, outputs, taps=1), nn.BatchNorm1d(outputs)]
        self.downsample = nn.ModuleList(shortcut if inputs != outputs else [])

    def forward(self, features: Tensor, into: Pairs, within: Pairs) -> Tensor:
        change = self.norm2(self.conv2(self.norm1(self.conv1(features, into)).relu(), within))
        if self.downsample:
            conv, norm = self.downsample
            features = norm(conv(features, into.centre()))
        return (features + change).relu()


class _VoxelEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn0 = SparseConv(1, 32), nn.BatchNorm1d(32)
        self.block1, self.block2, self.block3 = itertools.starmap(
            _VoxelBlock, itertools.pairwise((32, 32, 48, 64))
        )
        self.projection = nn.Parameter(torch.randn(64, CHANNELS) / 8)

    def forward(self, voxels: Voxels) -> Tensor:
        """Return (M, C) features of the cells."""
        features = self.bn0(self.conv1(voxels.residual, voxels.within[0])).relu()
        blocks = (self.block1, self.block2, self.block3)
        for block, into, within in zip(blocks, voxels.into, voxels.within, strict=True):
            features = block(features, into, within)
        return features @ self.projection


class _Pseudo3d(nn.Module):
    """A convolution within each plane, and then one across the planes.

    Both run as 2D convolutions over views of the volume, for which a CPU has quicker kernels.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv3d(inputs, outputs, (1, 3, 3), padding=(0, 1, 1), bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv3d(outputs, outputs, (3, 1, 1), padding=(1, 0, 0), bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, volume: Tensor) -> Tensor:
        batch, _, planes, height, width = volume.shape
        maps = volume.movedim(1, -1).flatten(0, 1).movedim(-1, 1)
        maps = F.elu_(self.bn1(F.conv2d(maps, self.conv1.weight[:, :, 0], padding=1)))
        maps = maps.movedim(1, -1).reshape(batch, planes, height * width, -1).movedim(-1, 1)
        maps = F.elu_(self.bn2(F.conv2d(maps, self.conv2.weight[..., 0], padding=(1, 0))))
        return maps.movedim(1, -1).unflatten(2, (height, width)).movedim(-1, 1)


def _level(*widths: int) -> nn.Sequential:
    return nn.Sequential(*itertools.starmap(_Pseudo3d, itertools.pairwise(widths)))


class _CostNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        levels = [*itertools.pairwise(VOLUME_WIDTHS)]
        self.inc = _level(2 * CHANNELS, VOLUME_WIDTHS[0], VOLUME_WIDTHS[0])
        self.down1, self.down2, self.down3 = (_level(fine, fine, coarse) for fine, coarse in levels)
        self.deepest = nn.Flatten(1, 2)
        self.up4, self.up3, self.up2 = (_level(sum(each), each[0], each[0]) for each in levels)
        self.classif0 = nn.Conv3d(VOLUME_WIDTHS[0], CELL_PX**2, 1)

    def forward(self, volume: Tensor) -> Tensor:
        """Turn (B, C, planes, h, w) features into (B, planes, 4h, 4w) logits."""
        volume, skips = self.inc(volume), []
        for down in (self.down1, self.down2, self.down3):
            skips.append(volume)
            volume = down(F.max_pool3d(volume, 2))
        volume = self.deepest(volume).view(volume.shape)
        for up in (self.up2, self.up3, self.up4):
            skip = skips.pop()
            parts = (skip, F.interpolate(volume, skip.shape[2:]))
            volume = up(torch.cat([x.movedim(1, -1) for x in parts], -1).movedim(-1, 1))
        # The paper's per-plane pixel shuffle.
        return F.pixel_shuffle(self.classif0(volume).transpose(1, 2).flatten(1, 2), CELL_PX)


class CostDcNet(Regressor):
    """`range_m` is the depth of the last plane, and so the most that it can answer."""

    image_channels = CHANNELS
    depth_channels = PLANES * CHANNELS
    bottleneck_channels = 2 * VOLUME_WIDTHS[-1]
    size_multiple = CELL_PX
    static = False  # the number of voxels depends on the frame
    range_m: Tensor

    def __init__(self, range_m: float = NYU_RANGE_M) -> None:
        super().__init__()
        self.enc2d, self.enc3d, self.unet3d = _PlaneEncoder(), _VoxelEncoder(), _CostNet()
        self.register_buffer("range_m", torch.tensor(float(range_m)))
        self.enc2d.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.unet3d.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    @property
    def bottleneck(self) -> nn.Module:
        return self.unet3d.deepest

    def reaches(self, depth_m: Tensor) -> Tensor:
        return depth_m <= self.range_m

    def survey(self, image: Tensor, *points: Tensor) -> Survey:
        survey = super().survey(image, *points)
        sparse_m = survey.sparse_m.minimum(self.range_m)
        place = sparse_m[:, 0] / (self.range_m / (PLANES - 1))
        item, y, x = place.round().nonzero().T  # plane 0 stands for no point
        z = place[item, y, x].round().long()
        fine = torch.stack([item, z, y, x], 1)[(item * PLANES + z).argsort(stable=True)]
        scales = [fine, middle := halved(fine), halved(middle)]
        if self.training and len(scales[-1]) == 1:  # batch normalisation needs two, or none
            scales = [each[:0] for each in scales]
        item, z, y, x = scales[0].T
        within = [find_pairs(each, each) for each in scales]
        into = [within[0], *(find_pairs(*each, stride=2) for each in itertools.pairwise(scales))]
        voxels = Voxels((place[item, y, x] - z)[:, None], within, into, scales[-1])
        return survey._replace(sparse_m=sparse_m, own=voxels)

    def encode(self, survey: Survey) -> Features:
        """The image branch sees the depth too. The depth branch has C channels for each plane."""
        image = self.enc2d(torch.cat([survey.image, survey.sparse_m], 1))
        features, (item, z, y, x) = self.enc3d(survey.own), survey.own.cells.T
        volume = features.new_zeros(len(image), *image.shape[2:], PLANES, CHANNELS)
        volume[item, y, x, z] = features
        return Features(image, volume.flatten(3).movedim(-1, 1), (survey, None))

    def metres(self, image: Tensor, depth: Tensor, survey: Survey, rest: None) -> Tensor:
        # These three are (B, planes, h, w, C).
        voxels = depth.unflatten(1, (PLANES, CHANNELS)).movedim(2, -1)
        colour = image.movedim(1, -1)[:, None]
        occupied = torch.zeros_like(voxels[..., :1], dtype=torch.bool)
        occupied[survey.own.cells.unbind(1)] = True
        # A cell's 2D features go to the planes where it has points, or with none, to all.
        possible = occupied | ~occupied.any(1, keepdim=True)
        volume = torch.cat([colour * possible, voxels * occupied], -1).contiguous()
        belief = self.unet3d(volume.movedim(-1, 1)).float().softmax(1)
        planes = torch.linspace(0, 1, PLANES, device=belief.device)[:, None, None]
        return (belief * planes).sum(1, keepdim=True) * self.range_m
