"""The first normalisation statistics of all: each image row's level and contrast over the stream.

Haze lifts the blacks and lowers the contrast, more so towards the horizon. One frame cannot tell
that from a bright, plain scene as well as several can. Rows that show both signs are stretched, but
only if nothing in the whole image is dark: a clear sky shows both too.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

GRID = (64, 128)
DECAY = 0.8
CHANGE = 0.15  # in the rows' mean level, past which the stream has become another
CLEAR_LEVEL, CLEAR_CONTRAST = 0.35, 0.12
CLEAR_BLACK, OPAQUE_BLACK = 0.1, 0.7
MAX_GAIN = 8


class HazeStatistics:
    def __init__(self, device: torch.device) -> None:
        self._rows = torch.full((5, GRID[0]), -1.0, device=device)  # R, G, B, contrast, black

    def observe(self, image: Tensor) -> Tensor:
        """Take a (1, 3, H, W) image in 0-1. Returns whether it starts a new stream."""
        small = F.adaptive_avg_pool2d(image, GRID)[0]
        grey = small.mean(0)
        contrast = (grey - grey.median(1, keepdim=True).values).abs().mean(1)
        seen = torch.cat([small.median(2).values, contrast[None], small.amin((0, 2))[None]])
        changed = (seen[:3] - self._rows[:3]).abs().mean() > CHANGE
        self._rows.copy_(seen.lerp(self._rows, DECAY * ~changed))
        return changed

    def clear(self, image: Tensor) -> Tensor:
        level, (contrast, black) = _smooth(self._rows[:3], 3), _smooth(self._rows[3:], 9)
        by_black = (OPAQUE_BLACK - black) / (OPAQUE_BLACK - CLEAR_BLACK)
        transmission = torch.maximum(contrast / CLEAR_CONTRAST, by_black).clamp(1 / MAX_GAIN, 1)
        veiled = (self._rows[4].min() / CLEAR_BLACK - 1).clamp(0, 1)
        transmission = 1 + veiled * (transmission - 1)
        level, transmission = (
            F.interpolate(rows[None], image.shape[2], mode="linear")[..., None]
            for rows in (level, transmission[None])
        )
        offset = CLEAR_LEVEL + (level - CLEAR_LEVEL) * transmission - level / transmission
        return torch.addcdiv(offset, image, transmission).clamp_(0, 1)


def _smooth(rows: Tensor, span: int) -> Tensor:
    return F.avg_pool1d(rows, span, 1, span // 2, count_include_pad=False)
