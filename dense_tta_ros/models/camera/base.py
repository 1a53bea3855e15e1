"""What a network that sees the camera alone offers to the methods that run and adapt it."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.errors import InputError
from dense_tta_ros.labels import CLASSES
from dense_tta_ros.models.camera.preprocessing import Preprocessing, Shape

MIN_DEPTH_M, MAX_DEPTH_M = 0.1, 300.0
TRIAL_SHAPE = (160, 320)
ASSUMED_ERROR = 0.1  # of log depth on smooth surfaces, for networks that state none


class CameraModel(nn.Module):
    """A segmenter or a monocular depth network, with how its input is made.

    The output is (B, C, h, w) and spans the input. For segmentation it holds the logits of the 19
    classes. For depth it holds log metres, the log of their expected absolute error, and a logit
    that is positive where there is a surface.

    Attributes:
        focal_px: of the input, at which the metres are right. 0 if unknown.
        pixel_range: if set, images are rescaled to `focal_px`, within these numbers of pixels.
        static: whether the network is known to suit CUDA graphs and weights in half precision.
    """

    def __init__(
        self, task: str, network: nn.Module, preprocessing: Preprocessing, focal_px: float = 0
    ) -> None:
        super().__init__()
        self.task, self.network = task, network
        self.preprocessing, self.focal_px = preprocessing, focal_px
        self.pixel_range: tuple[int, int] | None = None
        self.static = False

    @property
    def head(self) -> nn.Module | None:
        """The network's last part, if that alone can turn its inputs into the output."""
        return getattr(self.network, "head", None)

    def forward(self, values: Tensor) -> Tensor:
        output = self.network(values).to(values.dtype)
        if self.task == "segmentation" and (output.ndim != 4 or output.shape[1] != len(CLASSES)):
            raise InputError(
                "a segmentation model must give (B, 19, h, w) logits of the Cityscapes train ids, "
                f"not {tuple(output.shape)}"
            )
        return output

    def store_fixed_weights(self, precision: torch.dtype) -> None:
        """Convert the backbone's matrices once, rather than in every pass."""
        for name, layer in self.network.named_modules() if self.static else ():
            if isinstance(layer, nn.Linear | nn.Conv2d) and "head" not in name:
                layer.weight.data = layer.weight.data.to(precision)

    def shrunk(self) -> "CameraModel":
        """Return the same network with a small input, for quick trials."""
        preprocessing = replace(self.preprocessing, size=TRIAL_SHAPE, fit="area")
        model = CameraModel(self.task, self.network, preprocessing)
        model.static = self.static
        return model

    def rules(self, focal_px: float, shape: Shape) -> Preprocessing:
        """Return the preprocessing for a camera's (H, W) images."""
        if self.pixel_range is None:
            return self.preprocessing
        fewest, most = self.pixel_range
        pixels = round(math.prod(shape) * (self.focal_px / focal_px) ** 2)
        return replace(self.preprocessing, size=(1, min(max(pixels, fewest), most)), fit="area")

    def log_correction(self, focal_px: float, shape: Shape) -> float:
        """Return what to add to log depth for a camera's (H, W) images.

        A longer lens makes things look larger, which a network takes for nearer.
        """
        if not self.focal_px:
            return 0
        return math.log(focal_px * self.rules(focal_px, shape).zoom(shape) / self.focal_px)


def from_metres(depth_m: Tensor) -> Tensor:
    """Turn plain (B, h, w) or (B, 1, h, w) metres into a depth model's output."""
    if not (depth_m.ndim == 3 or (depth_m.ndim == 4 and depth_m.shape[1] == 1)):
        raise InputError(f"a depth model must give (B, 1, h, w) metres, not {tuple(depth_m.shape)}")
    depth_m = depth_m.float().reshape(-1, 1, *depth_m.shape[-2:])
    valid = depth_m.isfinite() & (depth_m > 0)  # models mark the sky with 0 or inf
    log_depth = depth_m.where(valid, MAX_DEPTH_M).clamp(MIN_DEPTH_M, MAX_DEPTH_M).log()
    log_error = torch.log(ASSUMED_ERROR + local_range(log_depth.detach()) / 2)
    # A pixel that resampling blends with an invalid one is invalid too.
    return torch.cat([log_depth, log_error, torch.where(valid, 1.0, -100.0)], 1)


def local_range(maps: Tensor) -> Tensor:
    """Return the largest value less the smallest, within a pixel of each."""
    return F.max_pool2d(maps, 3, 1, 1) + F.max_pool2d(-maps, 3, 1, 1)
