"""A clipped Adam step that is not taken if it is not finite, decided on the device."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dense_tta_ros.runtime.graphs import Replayed

FP16_LOSS_SCALE = 1024.0  # smaller gradients would vanish in fp16


class Optimiser:
    """`groups` pairs parameters with their learning rate.

    `static` says that the objectives given to `minimise` suit a CUDA graph.
    """

    def __init__(
        self,
        groups: Sequence[tuple[Iterable[Tensor], float]],
        max_norm: float = math.inf,
        betas: tuple[float, float] = (0.9, 0.999),
        static: bool = False,
    ) -> None:
        lists = [[each.requires_grad_() for each in parameters] for parameters, _ in groups]
        self._parameters = [each for parameters in lists for each in parameters]
        self._rates, self._factor, self._max_norm = [rate for _, rate in groups], 1.0, max_norm
        self._device, self._static = self._parameters[0].device, static
        self._replayed: dict[Callable, Replayed] = {}
        self._adam = torch.optim.Adam(
            [
                {"params": parameters, "lr": self._parameters[0].new_tensor(rate)}
                for parameters, rate in zip(lists, self._rates, strict=True)
            ],
            betas=betas,
            fused=True,
        )

    def minimise(self, objective: Callable[..., Sequence[Tensor]], *inputs: Any) -> list[Tensor]:
        """Step on the first of an objective's results. Returns whether it did, and the rest."""
        if objective not in self._replayed:
            run = partial(self._minimise, objective)
            self._replayed[objective] = Replayed(run, self._device, self._static)
        return self._replayed[objective](*inputs)

    def _minimise(self, objective: Callable[..., Sequence[Tensor]], *inputs: Any) -> list[Tensor]:
        loss, *others = objective(*inputs)
        return [self.step(loss), *(each.detach() for each in others)]

    def step(self, loss: Tensor) -> Tensor:
        """Return whether the step was taken."""
        adam, kind = self._adam, self._device.type
        half = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.float16
        scale = FP16_LOSS_SCALE if half else 1.0
        with torch.autocast(kind, enabled=False):
            adam.zero_grad()
            (loss * scale).backward(inputs=self._parameters)
            gradients = [each.grad for each in self._parameters if each.grad is not None]
            norm = torch.stack(torch._foreach_norm(gradients)).norm() / scale
            for group in adam.param_groups:
                group["capturable"] = loss.is_cuda and torch.cuda.is_current_stream_capturing()
            # The fused kernel reads these two, as it does for torch's own gradient scaler.
            adam.grad_scale = (norm / self._max_norm).clamp(min=1) * scale  # type: ignore[attr-defined]
            adam.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
            adam.step()
            adam.zero_grad()
        return norm.isfinite()

    def set_rate_factor(self, factor: float) -> None:
        """Multiply the learning rates by `factor` from now on."""
        if factor != self._factor:
            self._factor = factor
            for group, rate in zip(self._adam.param_groups, self._rates, strict=True):
                group["lr"].fill_(rate * factor)

    def forget(self) -> None:
        if moments := [x for state in self._adam.state.values() for x in state.values()]:
            torch._foreach_zero_(moments)
