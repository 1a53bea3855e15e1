"""A clipped Adam step that is not taken if it is not finite, decided on the device."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

FP16_LOSS_SCALE = 1024.0  # smaller gradients would vanish in fp16


class Descent:
    """`groups` pairs parameters with their learning rate."""

    def __init__(
        self,
        groups: Sequence[tuple[Iterable[Tensor], float]],
        max_norm: float = math.inf,
        precision: torch.dtype = torch.float32,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        lists = [[each.requires_grad_() for each in parameters] for parameters, _ in groups]
        self._parameters = [each for parameters in lists for each in parameters]
        self._rates, self._pace, self._max_norm = [rate for _, rate in groups], 1.0, max_norm
        self._scale = FP16_LOSS_SCALE if precision == torch.float16 else 1.0
        self._optimizer = torch.optim.Adam(
            [
                {"params": parameters, "lr": self._parameters[0].new_tensor(rate)}
                for parameters, rate in zip(lists, self._rates, strict=True)
            ],
            betas=betas,
            fused=True,
        )

    def step(self, loss: Tensor) -> Tensor:
        """Return whether the step was taken."""
        optimizer = self._optimizer
        optimizer.zero_grad()
        (loss * self._scale).backward(inputs=self._parameters)
        gradients = [each.grad for each in self._parameters if each.grad is not None]
        norm = torch.stack(torch._foreach_norm(gradients)).norm() / self._scale
        for group in optimizer.param_groups:
            group["capturable"] = loss.is_cuda and torch.cuda.is_current_stream_capturing()
        # The fused kernel reads these two, as it does for torch's own gradient scaler.
        optimizer.grad_scale = (norm / self._max_norm).clamp(min=1) * self._scale  # type: ignore[attr-defined]
        optimizer.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
        optimizer.step()
        optimizer.zero_grad()
        return norm.isfinite()

    def set_pace(self, pace: float) -> None:
        """Multiply the learning rates by `pace` from now on."""
        if pace != self._pace:
            self._pace = pace
            for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
                group["lr"].fill_(rate * pace)

    def forget(self) -> None:
        if moments := [x for state in self._optimizer.state.values() for x in state.values()]:
            torch._foreach_zero_(moments)
