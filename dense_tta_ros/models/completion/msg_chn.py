"""MSG-CHN (Li et al., WACV 2020): hourglasses at 1/4, 1/2 and full scale, each refining the last.

Layers have the names that the authors' checkpoints give them.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.models.completion.base import Features
from dense_tta_ros.models.completion.regressor import Regressor, Survey

WIDTH = 32


def _conv(inputs: int = WIDTH, outputs: int = WIDTH, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1)


def _stage(first: nn.Module, outputs: int = WIDTH) -> nn.Sequential:
    return nn.Sequential(nn.ReLU(), first, nn.ReLU(inplace=True), _conv(outputs=outputs))


def _encoder(inputs: int, halvings: int) -> nn.ModuleDict:
    stem = nn.Sequential(_conv(inputs), nn.ReLU(inplace=True), _conv())
    stages = {f"enc{level + 1}": _stage(_conv(stride=2)) for level in range(halvings)}
    return nn.ModuleDict({"init": stem, **stages})


def _doubled(maps: Tensor) -> Tensor:
    return F.interpolate(maps, scale_factor=2.0, mode="bilinear", align_corners=True)


def _mean_of_points(sparse_m: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(sparse_m, side) / (F.avg_pool2d((sparse_m > 0).float(), side) + 1e-4)


def _descend(
    stages: Sequence[nn.Module], maps: Tensor, coarser: Sequence[Tensor] = ()
) -> list[Tensor]:
    """Return the output of each stage, to which a coarser hourglass adds its own."""
    pyramid = []
    for level, stage in enumerate(stages):
        maps = stage(maps) + _doubled(coarser[level]) if coarser else stage(maps)
        pyramid.append(maps)
    return pyramid


class _Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dec2, self.dec1 = (
            _stage(nn.ConvTranspose2d(WIDTH, WIDTH, 3, 2, 1, output_padding=1)) for _ in range(2)
        )
        self.prdct = _stage(_conv(), outputs=1)

    def forward(
        self, depth: Sequence[Tensor], image: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Return metres, and maps for the next hourglass. Pyramids go from fine to coarse."""
        fine, middle, coarse = map(torch.add, depth, image)
        risen = self.dec2(coarse)
        top = self.dec1(middle + risen)
        return self.prdct(fine + top).float(), [top, risen, coarse]


class MsgChn(Regressor):
    image_channels = depth_channels = bottleneck_channels = WIDTH
    size_multiple = 16
    static = True

    def __init__(self) -> None:
        super().__init__()
        self.rgb_encoder = _encoder(3, halvings=4)
        self.depth_encoder1, self.depth_decoder1 = _encoder(1, halvings=2), _Decoder()
        self.depth_encoder2, self.depth_decoder2 = _encoder(2, halvings=2), _Decoder()
        self.depth_encoder3, self.depth_decoder3 = _encoder(2, halvings=2), _Decoder()
        self.deepest = nn.Identity()
        for name, each in self.named_parameters():
            if name.endswith("weight"):
                nn.init.xavier_normal_(each)
            else:
                nn.init.constant_(each, 0.01)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def bottleneck(self) -> nn.Module:
        return self.deepest

    def encode(self, survey: Survey) -> Features:
        """Both branches are tapped at 1/4 scale."""
        image = _descend([*self.rgb_encoder.values()], survey.image)
        depth = self.depth_encoder1["init"](_mean_of_points(survey.sparse_m, 4))
        return Features(image[2], depth, (survey, image))

    def metres(self, image: Tensor, depth: Tensor, survey: Survey, rest: list[Tensor]) -> Tensor:
        guides = [*rest[:2], image, *rest[3:]]
        _, *halvings = self.depth_encoder1.values()
        depth_m, carried = self.depth_decoder1([depth, *_descend(halvings, depth)], guides[2:])

        depth_m = _doubled(depth_m)
        given = torch.cat([_mean_of_points(survey.sparse_m, 2), depth_m], 1)
        pyramid = _descend([*self.depth_encoder2.values()], given, carried)
        change_m, carried = self.depth_decoder2(pyramid, guides[1:4])

        depth_m = _doubled(depth_m + change_m)
        given = torch.cat([survey.sparse_m, depth_m], 1)
        *pyramid, deepest = _descend([*self.depth_encoder3.values()], given, carried)
        return depth_m + self.depth_decoder3([*pyramid, self.deepest(deepest)], guides[:3])[0]
