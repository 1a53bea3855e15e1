"""Batch normalisation with statistics blended from the source's and the stream's."""

from functools import partial

import torch
from torch import Tensor, nn

from dense_tta_ros.models.files import Weights

DECAY = 0.8  # of the stream's statistics, a frame
# Scenes of one domain move a layer's statistics by up to this much. The stream gets no share
# below it, and its full share at twice that.
USUAL_SHIFT = 0.1
UNKNOWN_SHIFT = 1000.0  # of a model with no batch normalisation: past any threshold


class BlendedStatistics:
    """Rewrites a model's running statistics as a frame passes, so that it needs no second pass."""

    def __init__(self, model: nn.Module, share: float) -> None:
        self._share = share
        self._buffers: Weights = {}
        self._stream: dict[str, Tensor] = {}
        self._unseen: set[str] = set()
        self._decay = torch.tensor(DECAY)
        self._shifts: dict[str, Tensor] = {}
        self._names = []
        for name, layer in model.named_modules():
            if isinstance(layer, nn.BatchNorm2d | nn.SyncBatchNorm) and layer.track_running_stats:
                self._names.append(name)
                self._buffers |= dict(layer.named_buffers(name))
                source = torch.stack([layer.get_buffer(f"running_{x}") for x in ("mean", "var")])
                layer.register_forward_pre_hook(partial(self._observe, name, source))

    def next_frame(self, afresh: Tensor | bool = False) -> None:
        """Let the next pass update the statistics. Further views of its frame do not."""
        self._unseen, self._decay = set(self._names), DECAY * ~torch.as_tensor(afresh)

    def shift(self) -> Tensor:
        """Return how far the median layer's statistics are from the source's."""
        return torch.stack([*self._shifts.values()] or [torch.tensor(UNKNOWN_SHIFT)]).median()

    def snapshot(self) -> Weights:
        return {name: buffer.clone() for name, buffer in self._buffers.items()}

    def _observe(
        self, name: str, source: Tensor, layer: nn.BatchNorm2d, inputs: tuple[Tensor]
    ) -> None:
        if name not in self._unseen:
            return
        self._unseen.remove(name)
        # The kernel of batch normalisation itself: several times quicker than `var_mean`.
        seen = torch.stack(torch.batch_norm_update_stats(inputs[0].to(source.dtype), None, None, 0))
        earlier = self._stream.get(name, seen.nan_to_num(0, 0, 0))
        self._stream[name] = stream = seen.where(seen.isfinite(), earlier).lerp(
            earlier, self._decay
        )
        source_var, stream_var = source[1] + layer.eps, stream[1] + layer.eps
        shift = (stream[0] - source[0]).square() / source_var + (
            stream_var / source_var
        ).log().square() / 2
        self._shifts[name] = shift.mean()
        share = self._share * (self._shifts[name] / USUAL_SHIFT - 1).clamp(0, 1)
        for kind, blended in zip(("mean", "var"), source.lerp(stream, share), strict=True):
            self._buffers[f"{name}.running_{kind}"].copy_(blended)
