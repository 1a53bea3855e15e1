"""Preparation of CAPR's proxy and ProxyTTA's heads for a trained model, on source data."""

import numpy as np
import torch
from torch import Tensor

from dense_tta_ros.methods.augmentation import augmented
from dense_tta_ros.methods.baselines.proxytta import ProxyHeads
from dense_tta_ros.methods.capr.proxy import CrossAttentiveProxy
from dense_tta_ros.models.completion.base import CompletionModel
from dense_tta_ros.models.files import Weights
from dense_tta_ros.runtime.devices import host_tensor, unit_image
from dense_tta_ros.sensors.filters import remove_see_through
from dense_tta_ros.training.batches import TrainingSet
from dense_tta_ros.training.source import optimise

BATCH_SIZE = 6
CALIBRATION_FRAMES = 200
GATE_QUANTILES = (0.1, 0.5)
TARGET_DECAY = 0.999


def prepare_proxy(
    model: CompletionModel,
    data: TrainingSet,
    steps: int,
    rng: np.random.Generator,
    device: torch.device,
) -> Weights:
    """Teach the proxy to give clean image features when it is asked with augmented ones."""
    model.to(device).eval().requires_grad_(False)
    proxy = CrossAttentiveProxy(model.image_channels, model.depth_channels).to(device)
    for parameter in proxy.lora_parameters():
        parameter.requires_grad_(False)

    batches = data.batches(model, BATCH_SIZE, rng, device)

    def loss() -> Tensor:
        image, _, _, points = next(batches)
        clean, asking = (model.encode(model.survey(x, *points)) for x in (image, augmented(image)))
        return proxy.loss(clean.image, clean.depth, asking=asking.image)

    for _ in optimise(proxy.parameters(), steps, loss):
        pass

    proxy.eval().requires_grad_(False)
    losses = []
    for _ in range(CALIBRATION_FRAMES):
        frame = data.sample(rng).frame
        sparse_m = remove_see_through(frame.sparse_depth_m, frame.focal_px)
        if sparse_m.any():
            rows = model.rows_in_use(sparse_m)
            image = unit_image(host_tensor(frame.image[rows]).to(device))
            points = (each.to(device) for each in model.arrange(sparse_m[None, rows], device))
            features = model.encode(model.survey(image, *points))
            losses.append(proxy.loss(features.image, features.depth).item())
    proxy.source_losses.copy_(torch.from_numpy(np.quantile(losses, GATE_QUANTILES)))
    return proxy.state_dict()


def prepare_heads(
    model: CompletionModel,
    data: TrainingSet,
    steps: int,
    rng: np.random.Generator,
    device: torch.device,
) -> Weights:
    """Teach ProxyTTA's heads to tell the embedding of a frame from its sparse depth alone."""
    model.to(device).eval().requires_grad_(False)
    heads = ProxyHeads(model.bottleneck_channels).to(device)
    batches = data.batches(model, BATCH_SIZE, rng, device)

    def loss() -> Tensor:
        batch = next(batches)
        return heads.loss(model, batch.image, *batch.points)[0]

    for _ in optimise([x for x in heads.parameters() if x.requires_grad], steps, loss):
        for target, online in zip(
            heads.target.parameters(), heads.online.parameters(), strict=True
        ):
            target.lerp_(online.detach(), 1 - TARGET_DECAY)
    # They are most of a small model's file, and a cosine needs few digits.
    return {x: y.half() if y.ndim == 2 else y for x, y in heads.state_dict().items()}
