"""From a camera image to a network's input, and from its output back to the image's pixels."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.models.layers import resized
from dense_tta_ros.runtime.graphs import constant

Shape = tuple[int, int]


@dataclass(frozen=True)
class Preprocessing:
    """An image is padded, resized and normalised, in that order.

    Attributes:
        mean, std: of RGB in 0-1.
        size: (height, width) that `fit` refers to.
        fit: `area` scales to as many pixels as `size` has, and `at_most` only shrinks to that.
            `exact` segments to it, and `nearer_side` scales so that one side matches it.
            `none` keeps the size, and `floor` only rounds it down.
        multiple: that the sides are rounded to.
        padding: `centre` fills up to `multiple` with the mean, and `reflect` is ZoeDepth's.
        shrink: a further factor on the sides, for speed. It does not count as a zoom.
    """

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    size: Shape = (540, 960)
    fit: Literal["area", "at_most", "exact", "nearer_side", "none", "floor"] = "at_most"
    multiple: int = 1
    padding: Literal["none", "centre", "reflect"] = "none"
    mode: Literal["bilinear", "bicubic"] = "bilinear"
    align_corners: bool = False
    shrink: float = 1

    def margins(self, shape: Shape) -> tuple[int, int, int, int]:
        """Return the padding on the left, right, top and bottom of an (H, W) image."""
        totals = [0, 0]
        if self.padding == "centre":
            totals = [-side % self.multiple for side in shape]
        elif self.padding == "reflect":
            totals = [2 * min(side - 1, int(3 * math.sqrt(side / 2))) for side in shape]
        rows, columns = totals
        return columns // 2, columns - columns // 2, rows // 2, rows - rows // 2

    def padded_shape(self, shape: Shape) -> Shape:
        left, right, top, bottom = self.margins(shape)
        return shape[0] + top + bottom, shape[1] + left + right

    def input_shape(self, shape: Shape, scale: float = 1) -> Shape:
        """Return the (h, w) that the network sees of an (H, W) image."""
        padded = self.padded_shape(shape)
        ratios = [wanted / side for wanted, side in zip(self.size, padded, strict=True)]
        by_area = math.sqrt(math.prod(ratios))
        ratios = {
            "area": [by_area] * 2,
            "at_most": [min(1, by_area)] * 2,
            "exact": ratios,
            "nearer_side": [min(ratios, key=lambda ratio: abs(1 - ratio))] * 2,
        }.get(self.fit, [1, 1])
        to_whole = math.floor if self.fit == "floor" else round
        rows, columns = (
            max(1, to_whole(side * ratio * scale * self.shrink / self.multiple)) * self.multiple
            for side, ratio in zip(padded, ratios, strict=True)
        )
        return rows, columns

    def zoom(self, shape: Shape) -> float:
        """Return the factor from an (H, W) image's focal length to the input's."""
        unshrunk = self.input_shape(shape, 1 / self.shrink)
        return math.sqrt(math.prod(unshrunk) / math.prod(self.padded_shape(shape)))

    def to_input(self, image: Tensor, scale: float = 1) -> Tensor:
        """Turn (B, 3, H, W) RGB in 0-1 into the network's input."""
        shape = image.shape[2], image.shape[3]
        mean, std = constant((self.mean, self.std), image.device)[..., None, None]
        margins, size = self.margins(shape), self.input_shape(shape, scale)
        # Normalising commutes with resampling, so it is done on the smaller of the two.
        late = not any(margins) and math.prod(size) < math.prod(shape)
        values = image if late else (image - mean).div_(std)
        if any(margins):
            values = F.pad(values, margins, "reflect" if self.padding == "reflect" else "constant")
        if values.shape[2:] != size:
            corners = self.align_corners
            values = F.interpolate(values, size, None, self.mode, corners, antialias=not corners)
        return values.sub_(mean).div_(std) if late else values

    def reduced(self, pixels: Tensor) -> tuple[Tensor, "Preprocessing"]:
        """Shrink (H, W, 3) uint8 pixels as bytes, which is far quicker, if nothing is to be padded.

        Returns the pixels, and the rules that finish the work on them.
        """
        shape = pixels.shape[0], pixels.shape[1]
        size = self.input_shape(shape)
        if self.padding != "none" or math.prod(size) >= math.prod(shape):
            return pixels, self
        small = F.interpolate(pixels[None].movedim(-1, 1), size, mode=self.mode, antialias=True)
        return small[0].movedim(0, -1), replace(self, fit="none", shrink=1)

    def to_image(self, maps: Tensor, shape: Shape) -> Tensor:
        """Resample (B, C, h, w) maps that span the input to the pixels of the (H, W) image."""
        left, _, top, _ = self.margins(shape)
        padded = resized(maps, self.padded_shape(shape))
        return padded[..., top : top + shape[0], left : left + shape[1]]
