"""What the networks share: quick layers, resampling, and a look inside while they run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.runtime.flat import Flat

STATISTICS = ("running_mean", "running_var")


class Pointwise(nn.Linear):
    """A 1x1 convolution over several maps of any memory layout, with no concatenation.

    The convolutions want channels last and the plane fits want them first. A matrix product
    changes the layout for free.
    """

    def forward(self, *maps: Tensor) -> Tensor:
        batch, _, height, width = maps[0].shape
        total: Tensor = self.bias
        for part, weight in zip(
            maps, self.weight.split([m.shape[1] for m in maps], 1), strict=True
        ):
            total = total.baddbmm(part.flatten(2).mT, weight.T.expand(batch, -1, -1))
        return total.view(batch, height, width, -1).permute(0, 3, 1, 2)

    def channels_first(self, maps: Tensor) -> Tensor:
        weight = self.weight.expand(len(maps), -1, -1)
        return self.bias[:, None].baddbmm(weight, maps.flatten(2)).unflatten(2, maps.shape[2:])


class ConvBlock(nn.Module):
    """Convolution, batch normalisation and ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.conv(maps)).relu_()


class FoldedBlock(ConvBlock):
    """A `ConvBlock` that folds fixed statistics into the weights."""

    def forward(self, maps: Tensor) -> Tensor:
        conv, norm = self.conv, self.norm
        if norm.training or norm.running_mean is None or norm.running_var is None:
            return super().forward(maps)
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        weight, bias = (
            conv.weight * scale[:, None, None, None],
            norm.bias - norm.running_mean * scale,
        )
        return F.conv2d(maps, weight, bias, conv.stride, conv.padding).relu_()


def resized(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resample (B, C, h, w) maps to the last two of `size`."""
    (batch, channels, rows, columns), (height, width) = maps.shape, size[-2:]
    if (rows, columns) == (height, width):
        return maps
    if channels == 1 or height <= rows:
        return F.interpolate(maps, (height, width), mode="bilinear")
    # Across and then down, with a whole row as the channels: 19 of them vectorise badly.
    wide = F.interpolate(maps, (rows, width), mode="bilinear")
    wide = wide.movedim(1, -1).reshape(batch, rows, 1, -1).movedim(-1, 1)
    tall = F.interpolate(wide, (height, 1), mode="bilinear")
    return tall.movedim(1, -1).reshape(batch, height, width, channels).movedim(-1, 1)


@contextmanager
def hooked(layers: Iterable[nn.Module], hook: Callable) -> Iterator[None]:
    """Call `hook` with each layer, its inputs and its output."""
    with ExitStack() as handles:
        for layer in layers:
            handles.enter_context(layer.register_forward_hook(hook))
        yield


@contextmanager
def outputs_of(layers: Iterable[nn.Module]) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    with hooked(layers, lambda _, __, output: outputs.append(output)):
        yield outputs


def batch_norms(model: nn.Module) -> dict[str, nn.Module]:
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.BatchNorm2d | nn.SyncBatchNorm) and layer.track_running_stats
    }


def running_statistics(model: nn.Module, device: torch.device) -> Flat:
    layers = batch_norms(model).items()
    return Flat({f"{name}.{x}": y.get_buffer(x) for name, y in layers for x in STATISTICS}, device)
