"""A small DPT head: tokens from four depths of a transformer, reassembled at four scales and fused.

Unlike DPT's, it also sees the image, because a token is too coarse to place an edge.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.models.layers import ConvBlock

TAPS = 4
UPSAMPLING = 4  # output cells along a token's side
WIDTHS = (32, 64, 128, 128)  # at 4, 2, 1 and 1/2 cells a token
COLOUR_WIDTHS = (16, 24)


def _reassemble(inputs: int, outputs: int, factor: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs * factor**2, 1, bias=False),
        nn.PixelShuffle(factor),
        nn.BatchNorm2d(outputs),
    )


class DptHead(nn.Module):
    def __init__(self, token_channels: int, outputs: int) -> None:
        super().__init__()
        fine, middle, coarse, wide = WIDTHS
        self.token_norm = nn.BatchNorm2d(TAPS * token_channels, affine=False)
        self.reassemble = nn.ModuleList(
            [
                _reassemble(token_channels, fine, 4),
                _reassemble(2 * token_channels, middle, 2),
                _reassemble(3 * token_channels, coarse, 1),
            ]
        )
        self.context = nn.Sequential(ConvBlock(coarse, wide, stride=2), ConvBlock(wide, coarse))
        self.colour = nn.ModuleList(
            [
                nn.Sequential(ConvBlock(3, 16, 4, 2), ConvBlock(16, COLOUR_WIDTHS[0])),
                ConvBlock(*COLOUR_WIDTHS, 4, 2),
            ]
        )
        self.from_colour = nn.ModuleList(
            nn.Conv2d(inputs, width, 1)
            for inputs, width in zip(COLOUR_WIDTHS, WIDTHS, strict=False)
        )
        self.fuse = nn.ModuleList(ConvBlock(width, width) for width in (fine, middle, coarse))
        self.narrow = nn.ModuleList([nn.Conv2d(middle, fine, 1), nn.Conv2d(coarse, middle, 1)])
        self.finish = ConvBlock(fine, fine)
        self.output = nn.Conv2d(fine, outputs, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, tokens: Tensor, colour: Tensor) -> Tensor:
        """Map (B, 4 * C, h, w) tokens, shallow first, and (B, 3, 8h, 8w) to (B, N, 4h, 4w)."""
        tokens = F.dropout(self.token_norm(tokens), 0.1, self.training)
        tap = tokens.shape[1] // TAPS
        groups = (tokens[:, :tap], tokens[:, tap : 3 * tap], tokens[:, tap:])
        levels = [layer(group) for layer, group in zip(self.reassemble, groups, strict=True)]
        for level, (encode, project) in enumerate(zip(self.colour, self.from_colour, strict=True)):
            colour = encode(colour)
            levels[level] = levels[level] + project(colour)

        maps = self.context(levels[-1].relu())
        for level in (2, 1, 0):
            if level < len(self.narrow):
                maps = self.narrow[level](maps)
            maps = levels[level] + F.interpolate(maps, levels[level].shape[2:], mode="bilinear")
            maps = maps + self.fuse[level](maps.relu())
        maps = self.finish(maps)
        with torch.autocast(maps.device.type, enabled=False):  # bf16 would put terraces in depth
            return self.output(maps.float())
