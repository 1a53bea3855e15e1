"""What the output of a camera model means, for each of the two tasks."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.frame import DepthPrediction, LabelPrediction
from dense_tta_ros.methods.augmentation import Masking
from dense_tta_ros.methods.bounds import relative_bound
from dense_tta_ros.methods.losses import RAREST_SHARE, SUPPORT_WEIGHT
from dense_tta_ros.models.camera.base import MAX_DEPTH_M, CameraModel
from dense_tta_ros.models.camera.preprocessing import Shape

LARGE_CLASS_SHARE = 0.03  # of the pixels: a smaller class may vanish from a frame by chance
MAX_LOGIT_PIXELS = 4_200_000  # at 76 bytes each. Larger images have their labels enlarged


class Segmentation:
    MASKING = Masking(scale=0.7, blocks=65, hidden=0.3)
    MAPS = 2

    @staticmethod
    def belief(output: Tensor) -> Tensor:
        """Return the form in which outputs are averaged."""
        return output.softmax(1)

    opinion = belief  # the form whose variance is the uncertainty

    @staticmethod
    def from_belief(belief: Tensor) -> Tensor:
        return belief.clamp(min=1e-12).log()

    @staticmethod
    def zoomed(output: Tensor, log_zoom: float | Tensor) -> Tensor:
        """Undo the effect of a longer lens."""
        return output

    @staticmethod
    def doubt(output: Tensor) -> Tensor:
        """Return (B, 1, h, w): one less the probability of the best class."""
        return 1 - output.softmax(1).amax(1, keepdim=True)

    @staticmethod
    def disagreement(output: Tensor, label: Tensor, balance: float) -> Tensor:
        """Return the loss against a teacher's output. `balance` gives rare classes more weight."""
        classes = label.max(1).indices
        counts = _by_class(torch.ones_like(label[:, 0]), classes, label.shape[1])
        weight = (counts / classes.numel() + RAREST_SHARE) ** -balance
        return F.cross_entropy(output, classes, weight)  # Eq. 6

    @staticmethod
    def drift(output: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        """Return the accuracy lost by the source's own belief: in all, and in the worst class."""
        belief = source.softmax(1)
        best, classes = belief.max(1)
        lost = best - belief.gather(1, output.max(1, keepdim=True).indices)[:, 0]
        lost = lost + 0 * output.sum(1)  # argmax would hide a NaN
        class_lost, held = (_by_class(each, classes, source.shape[1]) for each in (lost, best))
        return lost.mean(), (class_lost / held.clamp(min=LARGE_CLASS_SHARE * best.numel())).max()

    @classmethod
    def maps(
        cls, model: CameraModel, output: Tensor, focal_px: float, shape: Shape
    ) -> list[Tensor]:
        """Return the (H, W) maps that `prediction` takes, still on the device."""
        logits = output.contiguous(memory_format=torch.channels_last)
        step = math.ceil(math.sqrt(math.prod(shape) / MAX_LOGIT_PIXELS))
        labels = (
            model.preprocessing.to_image(logits, (shape[0] // step, shape[1] // step))
            .max(1)
            .indices.byte()
        )
        if step > 1:
            labels = F.interpolate(labels[None], shape, mode="nearest-exact")[0]
        doubt = model.preprocessing.to_image(cls.doubt(output), shape)
        return [labels[0], doubt[0, 0].contiguous()]

    @staticmethod
    def prediction(maps: Sequence[Tensor]) -> LabelPrediction:
        return LabelPrediction(*(each.cpu().numpy() for each in maps))


class MonocularDepth:
    MASKING = Masking(scale=1, blocks=400, hidden=0.2)  # at another scale, the metres drift
    MAPS = 3

    @staticmethod
    def belief(output: Tensor) -> Tensor:
        return output

    @staticmethod
    def opinion(output: Tensor) -> Tensor:
        return output[:, :1]

    @staticmethod
    def from_belief(belief: Tensor) -> Tensor:
        return belief

    @staticmethod
    def zoomed(output: Tensor, log_zoom: float | Tensor) -> Tensor:
        return torch.cat([output[:, :1] + log_zoom, output[:, 1:]], 1)

    @staticmethod
    def doubt(output: Tensor) -> Tensor:
        """Return (B, 1, h, w): the 90% bound of the error, as a share of the depth."""
        return relative_bound(output[:, 1:2])

    @staticmethod
    def disagreement(output: Tensor, label: Tensor, balance: float) -> Tensor:
        surface = (label[:, 2:] > 0).float()
        support = F.binary_cross_entropy_with_logits(output[:, 2:], surface)
        return ((output - label)[:, :1].abs() * surface).mean() + SUPPORT_WEIGHT * support

    @staticmethod
    def drift(output: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean change of log depth, and the share lost of its spread or of surfaces."""
        surface = source[:, 2:] > 0

        def mean(values: Tensor) -> Tensor:
            return (values * surface).sum() / surface.sum().clamp(min=1)

        spread, source_spread = (mean((x[:, :1] - mean(x[:, :1])).abs()) for x in (output, source))
        flattened = (source_spread - spread) / (source_spread + 0.05)
        return mean((output - source)[:, :1].abs()), flattened.maximum(mean(output[:, 2:] <= 0))

    @classmethod
    def maps(
        cls, model: CameraModel, output: Tensor, focal_px: float, shape: Shape
    ) -> list[Tensor]:
        output = cls.zoomed(output, model.log_correction(focal_px, shape))
        log_depth, doubt, support = (
            model.preprocessing.to_image(maps, shape)[0, 0]
            for maps in (output[:, :1], cls.doubt(output), output[:, 2:])
        )
        depth_m = log_depth.exp().clamp(max=MAX_DEPTH_M)
        return [depth_m, depth_m * doubt, support > 0]

    @staticmethod
    def prediction(maps: Sequence[Tensor]) -> DepthPrediction:
        return DepthPrediction(*(each.cpu().numpy() for each in maps))


Task = type[Segmentation] | type[MonocularDepth]
TASKS: dict[str, Task] = {"segmentation": Segmentation, "depth": MonocularDepth}


def _by_class(values: Tensor, classes: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add(0, classes.flatten(), values.flatten())
