"""The default networks for segmentation and depth: DINOv2-small from the hub under our heads."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.labels import CLASSES
from dense_tta_ros.models.camera.dpt_head import UPSAMPLING, DptHead
from dense_tta_ros.models.camera.hub import from_pretrained, use_our_attention
from dense_tta_ros.models.camera.preprocessing import Preprocessing
from dense_tta_ros.models.downloads import BACKBONE, model_folder

TAPPED_LAYERS = (3, 6, 9, 12)
PATCH_PX = 14
PREPROCESSING = Preprocessing(size=(420, 560), fit="area", multiple=PATCH_PX)
# The depth head's input is rescaled to this focal length. DINOv2's features change too little
# with zoom for the head to learn others from a few drives.
FOCAL_PX = 560.0
DEPTH_PIXELS = (300 * PATCH_PX**2, 1600 * PATCH_PX**2)  # beyond these, the metres are corrected
DEPTH_PRIOR = (math.log(15), math.log(0.2), 0)


def load_backbone() -> Any:
    return from_pretrained("Dinov2Model", model_folder(BACKBONE), **use_our_attention())


class DinoNetwork(nn.Module):
    """Gives class logits, or log depth, the log of its expected error and a support logit."""

    def __init__(self, task: str, backbone: Any) -> None:
        super().__init__()
        self.embeddings, self.layers = backbone.embeddings, backbone.encoder.layer
        outputs = len(CLASSES) if task == "segmentation" else len(DEPTH_PRIOR)
        self.head = DptHead(backbone.config.hidden_size, outputs)
        if task == "depth":
            self.head.output.weight.data *= 0.1
            self.head.output.bias = nn.Parameter(torch.tensor(DEPTH_PRIOR))

    def encode(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the head's two inputs for a normalised (B, 3, H, W) image."""
        grid = [side // PATCH_PX for side in image.shape[2:]]
        tokens, taps = self._embed(image, *grid), []
        for depth, layer in enumerate(self.layers, 1):
            tokens = layer(tokens)
            if depth in TAPPED_LAYERS:
                taps.append(F.layer_norm(tokens[:, 1:], tokens.shape[2:]))
        colour = F.interpolate(image, [2 * UPSAMPLING * side for side in grid], mode="bilinear")
        return torch.cat(taps, 2).unflatten(1, grid).permute(0, 3, 1, 2), colour

    def forward(self, image: Tensor) -> Tensor:
        return self.head(*self.encode(image))

    def _embed(self, image: Tensor, rows: int, columns: int) -> Tensor:
        """Do as transformers does, but resample the positions by two quicker matrix products."""
        embeddings = self.embeddings
        patches, table = embeddings.patch_embeddings(image), embeddings.position_embeddings
        side = math.isqrt(table.shape[1] - 1)
        down, across = (_bicubic(side, count, image.device) for count in (rows, columns))
        with torch.autocast(image.device.type, enabled=False):
            positions = across @ (down @ table[0, 1:].view(side, -1)).view(rows, side, -1)
        first = (embeddings.cls_token + table[:, :1]).expand(len(image), -1, -1)
        return torch.cat([first, patches + positions.flatten(0, 1)], 1)


@functools.cache  # a replayed graph goes on reading the matrix
def _bicubic(before: int, after: int, device: torch.device) -> Tensor:
    """Return the (after, before) matrix of bicubic resampling."""
    identity = torch.eye(before, device=device)[None, None]
    return F.interpolate(identity, (after, before), mode="bicubic")[0, 0]
