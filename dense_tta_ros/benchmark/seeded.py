"""Models and frames for timing, which need no download and no data. Their answers mean nothing."""

import cv2
import numpy as np
import torch

from dense_tta_ros.frame import Frame
from dense_tta_ros.labels import CLASSES
from dense_tta_ros.models.camera_model import CameraModel
from dense_tta_ros.models.files import read_model_file
from dense_tta_ros.models.hub import use_our_attention
from dense_tta_ros.models.hub_models import segformer_model
from dense_tta_ros.models.loading import dino_camera_model
from dense_tta_ros.models.preprocessing import Preprocessing, Shape
from dense_tta_ros.sensors.projection import pinhole

DINO_SMALL: dict = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}
SEGFORMERS: dict[str, dict] = {
    "segformer-b0": {},
    "segformer-b5": {
        "depths": [3, 6, 40, 3],
        "hidden_sizes": [64, 128, 320, 512],
        "decoder_hidden_size": 768,
    },
}
TASKS = {name: name for name in ("completion", "depth", "segmentation")} | dict.fromkeys(
    SEGFORMERS, "segmentation"
)
BOXES = 12
SCANNED_SHARE = 2 / 3  # of the rows, from the bottom


def seeded_model(name: str) -> CameraModel | None:
    """Return a camera model with a seeded backbone. Completion has its real weights at hand."""
    if name == "completion":
        return None
    import transformers

    torch.manual_seed(0)
    options: dict = use_our_attention() | {"num_labels": len(CLASSES)}
    if name in SEGFORMERS:
        config = transformers.SegformerConfig(**SEGFORMERS[name], **options)
        network = transformers.SegformerForSemanticSegmentation(config)
        model = segformer_model(network, Preprocessing())
    else:
        backbone = transformers.Dinov2Model(transformers.Dinov2Config(**DINO_SMALL, **options))
        model = dino_camera_model(name, read_model_file(name, "").model, backbone)
    return model.eval().requires_grad_(False)


def seeded_frames(shape: Shape, points: int, count: int) -> list[Frame]:
    """Return views of textured boxes on a slope, with about `points` pixels measured."""
    rng, (height, width), frames = np.random.default_rng(0), shape, []
    for index in range(count):
        depth_m = np.repeat(
            1 / np.linspace(0.02, 0.25, height, dtype=np.float32)[:, None], width, 1
        )
        image = np.full((height, width, 3), 100, np.uint8)
        for box_m in np.sort(rng.uniform(3, 30, BOXES))[::-1]:
            corner = rng.integers((width, height))
            corners = corner.tolist(), (corner + height // 4).tolist()
            cv2.rectangle(depth_m, *corners, [box_m], cv2.FILLED)
            cv2.rectangle(image, *corners, rng.uniform(40, 160, 3).tolist(), cv2.FILLED)
        image += rng.integers(0, 30, image.shape, np.uint8)
        measured = rng.random(shape, np.float32) < points / (SCANNED_SHARE * height * width)
        measured[: round((1 - SCANNED_SHARE) * height)] = False
        frames.append(Frame(image, depth_m * measured, pinhole(0.6 * width, shape), index))
    return frames
