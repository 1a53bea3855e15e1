"""What the output of a camera model means, for each of the two tasks."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.frame import DepthPrediction, Frame, LabelPrediction
from dense_tta_ros.methods.losses import LAPLACE_90, RAREST_SHARE, SUPPORT_WEIGHT, resized
from dense_tta_ros.methods.masking import Masking
from dense_tta_ros.models.camera_model import MAX_DEPTH_M, CameraModel


class Segmentation:
    MASKING = Masking(scale=0.7, blocks=65, hidden=0.3)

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
        counts = label.new_zeros(label.shape[1]).index_add(
            0, classes.flatten(), label.new_ones(classes.numel())
        )
        weight = (counts / classes.numel() + RAREST_SHARE) ** -balance
        return F.cross_entropy(resized(output, label.shape), classes, weight)  # Eq. 6

    @classmethod
    def prediction(cls, model: CameraModel, output: Tensor, frame: Frame) -> LabelPrediction:
        logits = output.contiguous(memory_format=torch.channels_last)
        labels = model.preprocessing.to_image(logits, frame.shape).max(1).indices
        doubt = model.preprocessing.to_image(cls.doubt(output), frame.shape)
        return LabelPrediction(labels[0].byte().cpu().numpy(), _array(doubt))


class MonocularDepth:
    MASKING = Masking(scale=1, blocks=400, hidden=0.2)  # at another scale, the metres drift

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
        return LAPLACE_90 * output[:, 1:2].clamp(max=0).exp()

    @staticmethod
    def disagreement(output: Tensor, label: Tensor, balance: float) -> Tensor:
        output, surface = resized(output, label.shape), (label[:, 2:] > 0).float()
        support = F.binary_cross_entropy_with_logits(output[:, 2:], surface)
        return ((output - label)[:, :1].abs() * surface).mean() + SUPPORT_WEIGHT * support

    @classmethod
    def prediction(cls, model: CameraModel, output: Tensor, frame: Frame) -> DepthPrediction:
        output = cls.zoomed(output, model.log_correction(frame.focal_px, frame.shape))
        log_depth, doubt, support = (
            model.preprocessing.to_image(maps, frame.shape)
            for maps in (output[:, :1], cls.doubt(output), output[:, 2:])
        )
        depth_m = log_depth.exp().clamp(max=MAX_DEPTH_M)
        return DepthPrediction(_array(depth_m), _array(depth_m * doubt), _array(support > 0))


Task = type[Segmentation] | type[MonocularDepth]
TASKS: dict[str, Task] = {"segmentation": Segmentation, "depth": MonocularDepth}


def _array(maps: Tensor) -> np.ndarray:
    return maps[0, 0].contiguous().cpu().numpy()
