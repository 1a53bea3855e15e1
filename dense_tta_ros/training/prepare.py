"""Preparation of CAPR's proxy for a trained model, on source data."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dense_tta_ros.methods.inputs import host_tensor, rows_in_use, unit_image
from dense_tta_ros.methods.proxy import CrossAttentiveProxy
from dense_tta_ros.models.contract import CompletionModel
from dense_tta_ros.models.files import Weights
from dense_tta_ros.sensors.see_through import remove_see_through
from dense_tta_ros.training.batches import TrainingSet
from dense_tta_ros.training.source import optimise

BATCH_SIZE = 6
CALIBRATION_FRAMES = 200
GATE_QUANTILES = (0.1, 0.5)


def prepare(
    model: CompletionModel,
    data: TrainingSet,
    steps: int,
    rng: np.random.Generator,
    device: torch.device,
) -> Weights:
    """Teach the proxy to give clean image features when it is asked with spoiled ones."""
    model.to(device).eval().requires_grad_(False)
    proxy = CrossAttentiveProxy(model.image_channels, model.depth_channels).to(device)
    for parameter in proxy.lora_parameters():
        parameter.requires_grad_(False)

    batches = data.batches(model, BATCH_SIZE, rng, device)

    def loss() -> Tensor:
        image, _, _, points = next(batches)
        clean, spoiled = (model.encode(model.survey(x, *points)) for x in (image, _spoil(image)))
        return proxy.loss(clean.image, clean.depth, asking=spoiled.image)

    for _ in optimise(proxy.parameters(), steps, loss):
        pass

    proxy.eval().requires_grad_(False)
    losses = []
    for _ in range(CALIBRATION_FRAMES):
        frame = data.sample(rng).frame
        sparse_m = remove_see_through(frame.sparse_depth_m, frame.focal_px)
        if sparse_m.any():
            rows = rows_in_use(sparse_m)
            image = unit_image(host_tensor(frame.image[rows]).to(device))
            points = (each.to(device) for each in model.arrange(sparse_m[None, rows], device))
            features = model.encode(model.survey(image, *points))
            losses.append(proxy.loss(features.image, features.depth).item())
    proxy.source_losses.copy_(torch.from_numpy(np.quantile(losses, GATE_QUANTILES)))
    return proxy.state_dict()


def _spoil(image: Tensor) -> Tensor:
    """Apply uneven gain, a cast and noise to (B, 3, H, W) images."""
    gain = F.interpolate(torch.randn_like(image[:, :1, :2, :3]), image.shape[2:], mode="bilinear")
    cast, noise = torch.rand_like(image[..., :1, :1]), torch.rand_like(image[:, :1, :1, :1])
    return (
        image * torch.exp(0.3 * gain) + 0.1 * cast + 0.05 * noise * torch.randn_like(image)
    ).clamp(0, 1)
