"""Batch normalisation with statistics blended from the source's and the stream's."""

from functools import partial

import torch
from torch import Tensor, nn

from dense_tta_ros.runtime.flat import Flat
from dense_tta_ros.runtime.graphs import constant

DECAY = 0.8  # of the stream's statistics, a frame
# Scenes of one domain move a layer's statistics by up to this much. The stream gets no share
# below it, and its full share at twice that.
USUAL_SHIFT = 0.1
UNKNOWN_SHIFT = 1000.0  # of a model with no batch normalisation: past any threshold
KINDS = ("running_mean", "running_var")


def _norms(model: nn.Module) -> dict[str, nn.Module]:
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.BatchNorm2d | nn.SyncBatchNorm) and layer.track_running_stats
    }


def running_statistics(model: nn.Module, device: torch.device) -> Flat:
    layers = _norms(model).items()
    return Flat({f"{name}.{x}": y.get_buffer(x) for name, y in layers for x in KINDS}, device)


class BlendedStatistics:
    """Rewrites a model's running statistics as a frame passes, so that it needs no second pass.

    The layers of a `head` only measure the shift: theirs moves with what the scene holds.
    """

    def __init__(self, model: nn.Module, share: float, device: torch.device) -> None:
        self.running, head = running_statistics(model, device), getattr(model, "head", None)
        measuring = set(head.modules() if head else ())
        self._shares = [0 if layer in measuring else share for layer in _norms(model).values()]
        layers = _norms(model).values()
        self._shifts = torch.zeros(len(layers), device=device)
        self._decay = torch.zeros((), device=device)
        self._unseen: set[int] = set()
        for index, layer in enumerate(layers):
            source = torch.stack([layer.get_buffer(kind) for kind in KINDS])
            layer.register_forward_pre_hook(partial(self._observe, index, source, source.clone()))

    def next_frame(self, afresh: Tensor) -> None:
        """Let the next pass update the statistics. Further views of its frame do not."""
        self._unseen, self._decay = set(range(len(self._shifts))), DECAY * ~afresh

    def shift(self) -> Tensor:
        """Return how far the median layer's statistics are from the source's."""
        shifts = (
            self._shifts if len(self._shifts) else constant((UNKNOWN_SHIFT,), self._decay.device)
        )
        return shifts.median(0).values

    def _observe(
        self,
        index: int,
        source: Tensor,
        stream: Tensor,
        layer: nn.BatchNorm2d,
        inputs: tuple[Tensor],
    ) -> None:
        if index not in self._unseen:
            return
        self._unseen.remove(index)
        # The kernel of batch normalisation itself: several times quicker than `var_mean`.
        seen = torch.stack(torch.batch_norm_update_stats(inputs[0].to(source.dtype), None, None, 0))
        stream.copy_(seen.where(seen.isfinite(), stream).lerp(stream, self._decay))
        source_var, stream_var = source[1] + layer.eps, stream[1] + layer.eps
        moved, spread = (stream[0] - source[0]).square() / source_var, stream_var / source_var
        self._shifts[index] = shift = (moved + spread.log().square() / 2).mean()
        if not self._shares[index]:
            return
        share = self._shares[index] * (shift / USUAL_SHIFT - 1).clamp(0, 1)
        for kind, blended in zip(KINDS, source.lerp(stream, share), strict=True):
            layer.get_buffer(kind).copy_(blended)
