"""Attention for transformers' vision models, quicker than the stock one on a CPU in bf16."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAX_SCORES = 2_700_000  # of one head, where they have to be kept for a backward pass


def attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Map (B, heads, L, C) to (B, L, heads, C).

    torch's fused kernel is no faster in bf16 than in fp32 on AVX-512, and two matrix products are.
    """
    fits = not query.requires_grad or query.shape[2] * key.shape[2] <= MAX_SCORES
    if query.is_cpu and query.dtype == torch.bfloat16 and attention_mask is None and fits:
        query = query * (scaling or query.shape[3] ** -0.5)
        heads = zip(query.unbind(1), key.unbind(1), value.unbind(1), strict=True)
        return torch.stack([(q @ k.mT).softmax(-1) @ v for q, k, v in heads], 2), None
    attended = F.scaled_dot_product_attention(query, key, value, attention_mask, scale=scaling)
    return attended.transpose(1, 2).contiguous(), None
