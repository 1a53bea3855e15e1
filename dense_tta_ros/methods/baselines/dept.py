"""DePT (Gao et al., 2022): prompt tokens and the head learn labels that a memory bank votes on."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dense_tta_ros.errors import InputError
from dense_tta_ros.methods.augmentation import augmented
from dense_tta_ros.methods.method import Example, Method
from dense_tta_ros.methods.svdp.dropout import last_features, mark_last_layer
from dense_tta_ros.models.camera.base import CameraModel
from dense_tta_ros.models.camera.hub import attention, import_transformers
from dense_tta_ros.models.layers import resized

STAGES, TOKENS = 4, 8
BANK_CELLS, NEW_CELLS, VOTERS = 2048, 256, 11
LABELLED_CELLS = 5000
ATTENTION = "dense_tta_prompted"


class Dept(Method):
    teacher_decay = 0.999

    def __init__(self, model: CameraModel) -> None:
        super().__init__(model)
        self.meaning = model.meaning
        layers = [x for x in model.modules() if hasattr(x, "config") and _projections(x)]
        if not layers:
            raise InputError("the method dept prompts attention layers, and the model has none")
        for stage in range(STAGES):
            _add_tokens(layers[stage * len(layers) // STAGES])
        for name, each in model.named_parameters():
            each.requires_grad_(each.requires_grad or "head" in name)
        mark_last_layer(model)

    def forget(self) -> None:
        self._bank: list[tuple[Tensor, Tensor]] = []

    def loss(self, example: Example) -> Tensor:
        step = max(1, round((example.answer[0, 0].numel() / LABELLED_CELLS) ** 0.5))

        def thinned(maps: Tensor) -> Tensor:
            return resized(maps, example.answer.shape)[..., ::step, ::step].float()

        with torch.no_grad():
            features = thinned(last_features(self.model, *example.inputs))
            label = self._voted(features, self.meaning.belief(thinned(example.answer)))
        output = self.model(example.preprocessing.to_input(augmented(example.image)))
        return self.meaning.disagreement(
            thinned(output), self.meaning.from_belief(label), balance=0
        )

    def _voted(self, features: Tensor, belief: Tensor) -> Tensor:
        """Replace each cell's belief by the mean of the remembered cells that are most like it."""
        cells, beliefs = F.normalize(features[0].flatten(1).T), belief[0].flatten(1).T
        new = torch.randperm(len(cells), device=cells.device)[:NEW_CELLS]
        self._bank = [*self._bank, (cells[new], beliefs[new])][-BANK_CELLS // NEW_CELLS :]
        known, votes = map(torch.cat, zip(*self._bank, strict=True))
        if len(known) < BANK_CELLS:
            return belief
        with torch.autocast(cells.device.type, enabled=False):
            return votes[(cells @ known.T).topk(VOTERS).indices].mean(1).T.reshape(belief.shape)


def _projections(layer: nn.Module) -> list[nn.Linear]:
    """Return an attention layer's key and value, under either of transformers' names."""
    names = ("k_proj", "key", "v_proj", "value")
    return [x for name in names if isinstance(x := getattr(layer, name, None), nn.Linear)]


def _add_tokens(layer: Any) -> None:
    import_transformers().AttentionInterface.register(ATTENTION, _prompted_attention)
    layer.tokens = nn.Parameter(0.02 * torch.randn(TOKENS, _projections(layer)[0].in_features))
    layer.config = copy.deepcopy(layer.config)
    layer.config._attn_implementation = ATTENTION


def _prompted_attention(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Let the image's tokens attend to the prompt's as well."""
    prompts = (x(layer.tokens).view(1, TOKENS, key.shape[1], -1) for x in _projections(layer))
    key, value = (
        torch.cat([own, prompt.transpose(1, 2).expand(len(own), -1, -1, -1)], 2)
        for own, prompt in zip((key, value), prompts, strict=True)
    )
    mask = None if mask is None else F.pad(mask, (0, TOKENS))
    return attention(layer, query, key, value, mask, **options)
