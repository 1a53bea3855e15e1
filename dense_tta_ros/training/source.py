"""Supervised training of a completion model on source data."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from dense_tta_ros.models.completion.base import CompletionModel, Estimate
from dense_tta_ros.models.layers import resized
from dense_tta_ros.models.losses import supervised_loss, support_loss
from dense_tta_ros.training.batches import Batch, TrainingSet

PEAK_LR = 4e-3
WARM_UP_STEPS = 50
COMPLETION_SUPPORT_WEIGHT = 0.05
SAVE_EVERY_STEPS = 500


def optimise(
    parameters: Iterable[nn.Parameter],
    steps: int,
    loss: Callable[[], Tensor],
    rate_factor: float = 1,
) -> Iterator[int]:
    """Minimise `loss` with AdamW, warming up and then decaying to 0. Yields each finished step."""
    parameters = list(parameters)
    optimizer = torch.optim.AdamW(
        parameters, PEAK_LR, betas=(0.9, 0.98), weight_decay=0.03, fused=True
    )
    average = None
    for step in (progress := trange(steps, desc="Training", mininterval=1)):
        share = min((step + 1) / WARM_UP_STEPS, 1, 1.5 * (1 - step / steps))
        optimizer.param_groups[0]["lr"] = PEAK_LR * rate_factor * share
        optimizer.zero_grad()
        value = loss()
        value.backward()
        if nn.utils.clip_grad_norm_(parameters, 0.3).isfinite():
            optimizer.step()
            average = value.item() if average is None else 0.995 * average + 0.005 * value.item()
            progress.set_postfix(loss=f"{average:.4f}", refresh=False)
        yield step + 1


def train(
    model: CompletionModel,
    data: TrainingSet,
    steps: int,
    batch_size: int,
    rng: np.random.Generator,
    device: torch.device,
    save: Callable[[], None],
) -> None:
    """Train in place. `save` is called now and then, and at the end."""
    model.to(device).train()
    batches = data.batches(model, batch_size, rng, device)

    def loss() -> Tensor:
        batch = next(batches)
        estimate = model(batch.image, *batch.points)
        error = supervised_loss(estimate, batch.target_m)
        # Sparse crops have ten times the error of dense ones, and would otherwise drown them.
        balanced = (error / torch.sqrt(error.detach() + 0.003)).mean()
        return balanced + COMPLETION_SUPPORT_WEIGHT * _support_loss(estimate, batch)

    for step in optimise(model.parameters(), steps, loss, model.rate_factor):
        if step % SAVE_EVERY_STEPS == 0 or step == steps:
            save()
    model.eval()


def _support_loss(estimate: Estimate, batch: Batch) -> Tensor:
    surface, empty = (each[..., ::2, ::2] for each in (batch.target_m > 0, batch.empty))
    return support_loss(resized(estimate.support_logit, surface.shape), surface, empty)
