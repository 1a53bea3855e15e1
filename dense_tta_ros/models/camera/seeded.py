"""Networks with random weights, which need no download. They are for timing: `seeded:NAME`."""

from typing import Any

import torch

from dense_tta_ros.errors import InputError
from dense_tta_ros.labels import CLASSES
from dense_tta_ros.models.camera.hub import import_transformers, use_our_attention
from dense_tta_ros.tasks import Task

PREFIX = "seeded:"
DINO = "dinov2"
DINO_SMALL: dict = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}
SEGFORMERS: dict[str, dict] = {
    "segformer-b0": {},
    "segformer-b5": {
        "depths": [3, 6, 40, 3],
        "hidden_sizes": [64, 128, 320, 512],
        "decoder_hidden_size": 768,
    },
}


def seeded_network(name: str, task: Task, stock: bool = False) -> Any:
    """Return one of transformers' models. `stock` leaves it its own attention."""
    transformers = import_transformers()
    options: dict = {"num_labels": len(CLASSES)} | ({} if stock else use_our_attention())
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        if name == DINO:
            return transformers.Dinov2Model(transformers.Dinov2Config(**DINO_SMALL, **options))
        if name not in SEGFORMERS or task.gives_depth:
            raise InputError(f"{task.name} has no model {PREFIX}{name}")
        config = transformers.SegformerConfig(**SEGFORMERS[name], **options)
        return transformers.SegformerForSemanticSegmentation(config)
