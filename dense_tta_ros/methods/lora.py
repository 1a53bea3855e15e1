"""A linear layer with a low-rank update."""

import torch
from torch import Tensor, nn

RANK, ALPHA = 4, 1.0


class LoraLinear(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.base = nn.Linear(inputs, outputs)
        self.a = nn.Parameter(torch.randn(inputs, RANK) / inputs**0.5)
        self.b = nn.Parameter(torch.zeros(RANK, outputs))

    def update(self) -> Tensor:
        return ALPHA * self.a @ self.b

    def forward(self, values: Tensor) -> Tensor:
        return self.base(values) + values @ self.update()  # Eq. 6
