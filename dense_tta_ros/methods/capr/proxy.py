"""CAPR's cross-attentive proxy: what the image features would be in the source domain.

Image features ask and depth features answer, so the proxy is made of depth features alone, and
depth changes less between domains than appearance does.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, HEADS = 32, 4
TOKEN_CELLS = 4
# Attention stays within windows of this many tokens a side, so its cost is linear in the image.
WINDOW = 4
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


class CrossAttentiveProxy(nn.Module):
    """`source_losses` holds the gate's thresholds: two quantiles of the loss on source frames."""

    source_losses: Tensor

    def __init__(self, image_channels: int, depth_channels: int) -> None:
        super().__init__()
        # Centred features: rectified ones all point much the same way, and cosine would say little.
        self.image_norm = nn.BatchNorm2d(image_channels, affine=False)
        self.depth_norm = nn.BatchNorm2d(depth_channels, affine=False)
        self.query = LoraLinear(image_channels, WIDTH)
        self.key = LoraLinear(depth_channels, WIDTH)
        self.value = LoraLinear(depth_channels, WIDTH)
        self.position = nn.Parameter(torch.randn(WINDOW**2, WIDTH) / 2)
        self.output = nn.Sequential(
            nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, image_channels)
        )
        self.register_buffer("source_losses", torch.zeros(2))

    def lora_layers(self) -> list[LoraLinear]:
        return [self.query, self.key, self.value]

    def lora_parameters(self) -> list[nn.Parameter]:
        return [parameter for layer in self.lora_layers() for parameter in (layer.a, layer.b)]

    def attend(self, image_tokens: Tensor, depth_tokens: Tensor) -> Tensor:
        """Map (windows, tokens, C) of both branches to proxy image tokens."""
        query = self.query(image_tokens) + self.position  # Eq. 4
        key, value = self.key(depth_tokens) + self.position, self.value(depth_tokens)  # Eq. 5
        query, key, value = (
            each.unflatten(2, (HEADS, -1)).transpose(1, 2) for each in (query, key, value)
        )
        attended = F.scaled_dot_product_attention(query, key, value)  # Eq. 3
        return self.output(attended.transpose(1, 2).flatten(2))

    def loss(self, image: Tensor, depth: Tensor, asking: Tensor | None = None) -> Tensor:
        """Score (B, C, h, w) image features against their proxy.

        The attention's inputs are detached: otherwise the adapters could move the proxy to the
        features instead of the features to the proxy. `asking` replaces `image` as the queries.
        """
        cells = depth.shape[2:]  # the image features may be finer
        tokens = _tokens(image, self.image_norm, cells)
        queries = tokens if asking is None else _tokens(asking, self.image_norm, cells)
        proxy = self.attend(queries.detach(), _tokens(depth.detach(), self.depth_norm, cells))
        return 1 - F.cosine_similarity(tokens, proxy, dim=2).mean()  # Eq. 7


def _tokens(maps: Tensor, norm: nn.Module, cells: torch.Size) -> Tensor:
    """Pool (B, C, h, w) maps and cut them into (windows, WINDOW^2, C)."""
    rows, columns = (max(1, round(side / TOKEN_CELLS / WINDOW)) for side in cells)
    pooled = norm(F.adaptive_avg_pool2d(maps, (rows * WINDOW, columns * WINDOW)))
    windows = pooled.unflatten(3, (columns, WINDOW)).unflatten(2, (rows, WINDOW))
    return windows.permute(0, 2, 4, 3, 5, 1).reshape(-1, WINDOW**2, maps.shape[1])
