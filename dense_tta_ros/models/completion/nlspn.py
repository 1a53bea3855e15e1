"""NLSPN (Park et al., ECCV 2020): a ResNet-34 U-Net, then depth spreads among learnt neighbours.

Layers have the names that the authors' checkpoints give them. Their deformable convolution only
ever samples one channel bilinearly, which `grid_sample` does.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.models.camera.preprocessing import Preprocessing
from dense_tta_ros.models.completion.base import Features
from dense_tta_ros.models.completion.regressor import Regressor, Survey
from dense_tta_ros.runtime.graphs import constant

STEPS = 18
RING = tuple((dx, dy) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dx or dy)
CELL_PX = 4
SLOPE = 0.2


def _normalised(conv: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.LeakyReLU(SLOPE, True))


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)


def _rise(inputs: int, outputs: int) -> nn.Sequential:
    return _normalised(nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, output_padding=1, bias=False))


def _plain(inputs: int, outputs: int, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), activation)


def _joined(maps: Tensor, skip: Tensor) -> Tensor:
    """An odd side comes back from half scale one too long."""
    return torch.cat([maps[..., : skip.shape[2], : skip.shape[3]], skip], 1)


class _Residual(nn.Module):
    """ResNet's basic block. One that widens also halves."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, outputs, outputs // inputs), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if inputs != outputs:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, 2, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, maps: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu_()))
        return change.add_(self.downsample(maps)).relu_()


def _stage(inputs: int, outputs: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(*(_Residual(outputs if x else inputs, outputs) for x in range(blocks)))


class Propagation(nn.Module):
    """Each step, a pixel takes a weighted sum of itself and 8 places that the network chose.

    Attributes:
        legacy: 1 for the released weights. They were trained with the ring added to the offsets
            once too often: confidence is read at ring + offset, and depth at 2 ring + offset.
        preserve_input: 1 to write the measured points back before every step.
    """

    legacy: Tensor
    preserve_input: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.conv_offset_aff = nn.Conv2d(len(RING), 3 * len(RING), 3, padding=1)
        for each in self.conv_offset_aff.parameters():
            nn.init.zeros_(each)
        self.aff_scale_const = nn.Parameter(torch.tensor([len(RING) / 2]))
        self.register_buffer("legacy", torch.tensor(0.0))
        self.register_buffer("preserve_input", torch.tensor(1.0))

    def forward(self, depth_m: Tensor, guide: Tensor, trust: Tensor, sparse_m: Tensor) -> Tensor:
        offset, affinity = self.conv_offset_aff(guide).float().contiguous().split(2 * len(RING), 1)
        ring = constant(RING, guide.device)[:, None, None]
        # From channels of (dy, dx) pairs to (B, 8, H, W, 2) of (dx, dy).
        offset = offset.unflatten(1, (-1, 2)).movedim(2, -1).flip(-1) + self.legacy * ring

        weight = affinity.tanh() / (self.aff_scale_const + 1e-8)
        weight = weight * _sampled(trust.float(), _grid(offset.detach()))
        weight = weight / (weight.abs().sum(1, keepdim=True) + 1e-4).clamp(min=1)
        own_weight, grid = 1 - weight.sum(1, keepdim=True), _grid(offset + ring)
        depth_m, fixed = depth_m.float(), sparse_m * self.preserve_input > 0
        for _ in range(STEPS):
            depth_m = sparse_m.where(fixed, depth_m)
            depth_m = own_weight * depth_m + (weight * _sampled(depth_m, grid)).sum(1, keepdim=True)
        return depth_m


def _grid(offset: Tensor) -> Tensor:
    """Turn (B, K, H, W, 2) offsets in pixels into `grid_sample`'s (B, K H, W, 2) positions."""
    height, width = offset.shape[2:4]
    x, y = (torch.arange(0.5, side, device=offset.device) for side in (width, height))
    centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
    return ((offset + centres) * constant((2 / width, 2 / height), x.device) - 1).flatten(1, 2)


def _sampled(values: Tensor, grid: Tensor) -> Tensor:
    """Read (B, 1, H, W) values as (B, K, H, W), with 0 outside the image."""
    return F.grid_sample(values, grid, align_corners=False).view(len(values), -1, *values.shape[2:])


class Nlspn(Regressor):
    image_channels = 48
    depth_channels = 16 * CELL_PX**2
    bottleneck_channels = 512
    size_multiple = CELL_PX
    static = False  # a graph's memory would grow by gigabytes with each shape
    null_colour = Preprocessing.mean

    def __init__(self) -> None:
        super().__init__()
        leaky = nn.LeakyReLU(SLOPE, True)
        self.conv1_rgb, self.conv1_dep = _plain(3, 48, leaky), _plain(1, 16, leaky)
        self.conv2, self.conv3 = _stage(64, 64, blocks=3), _stage(64, 128, blocks=4)
        self.conv4, self.conv5 = _stage(128, 256, blocks=6), _stage(256, 512, blocks=3)
        self.conv6 = _normalised(_conv(512, 512, stride=2))
        self.dec5, self.dec4 = _rise(512, 256), _rise(256 + 512, 128)
        self.dec3, self.dec2 = _rise(128 + 256, 64), _rise(64 + 128, 64)
        self.id_dec1, self.gd_dec1, self.cf_dec1 = (
            _normalised(_conv(128, width)) for width in (64, 64, 32)
        )
        self.id_dec0, self.gd_dec0 = _plain(128, 1, leaky), _plain(128, len(RING), nn.Identity())
        self.cf_dec0 = _plain(96, 1, nn.Sigmoid())
        self.prop_layer = Propagation()
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def bottleneck(self) -> nn.Module:
        return self.conv6

    def encode(self, survey: Survey) -> Features:
        """The branches are the two stems. That of the depth is folded into cells of 4x4 pixels."""
        statistics = (Preprocessing.mean, Preprocessing.std)
        mean, deviation = constant(statistics, survey.image.device)[..., None, None]
        depth = F.pixel_unshuffle(self.conv1_dep(survey.sparse_m), CELL_PX)
        return Features(self.conv1_rgb((survey.image - mean) / deviation), depth, (survey, None))

    def metres(self, image: Tensor, depth: Tensor, survey: Survey, rest: None) -> Tensor:
        stem = torch.cat([image, F.pixel_shuffle(depth, CELL_PX)], 1)
        maps = stem = stem.contiguous(memory_format=torch.channels_last)
        skips = []
        for stage in (self.conv2, self.conv3, self.conv4, self.conv5):
            skips.append(maps := stage(maps))
        maps = self.conv6(maps)
        for rise in (self.dec5, self.dec4, self.dec3, self.dec2):
            maps = _joined(rise(maps), skips.pop())
        heads = (
            (self.id_dec1, self.id_dec0),  # a first depth
            (self.gd_dec1, self.gd_dec0),  # guidance
            (self.cf_dec1, self.cf_dec0),  # confidence
        )
        outputs = (last(_joined(first(maps), stem)) for first, last in heads)
        return self.prop_layer(*outputs, survey.sparse_m)
