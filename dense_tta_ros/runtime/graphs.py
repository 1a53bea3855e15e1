"""CUDA graph replay. Launching a network's kernels one by one takes longer than running them."""

import functools
import gc
import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

EAGER_CALLS = 2  # with the same shapes, so that the first answers do not wait for a capture
MAX_GRAPHS = 24
MAX_COUNTED = 1000

_capturing = threading.Lock()


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: Sequence[Tensor]


class Replayed:
    """Calls a function with its tensors moved to a device, and on a GPU replays it as a graph.

    The function takes tensors and hashable values, and returns a sequence of tensors. It must read
    nothing back from the device, and change no state but tensors, in place. `static` says that
    this holds. `generator` is the one that it draws from.
    """

    def __init__(
        self,
        run: Callable[..., Sequence[Tensor]],
        device: torch.device,
        static: bool,
        generator: torch.Generator | None = None,
    ) -> None:
        self._run, self._device, self._generator = run, device, generator
        self._replays = static and device.type == "cuda"
        self._pool = torch.cuda.graph_pool_handle() if self._replays else None
        self._graphs: dict[Hashable, _Graph] = {}
        self._calls: Counter[Hashable] = Counter()

    def __call__(self, *inputs: Any) -> Sequence[Tensor]:
        key = tuple(x.shape if isinstance(x, Tensor) else x for x in inputs)
        if self._device.type == "cuda":  # an upload from pageable memory would wait for the GPU
            inputs = tuple(
                x.pin_memory() if isinstance(x, Tensor) and x.is_cpu else x for x in inputs
            )
        if key not in self._graphs:
            moved = [
                x.to(self._device, non_blocking=True) if isinstance(x, Tensor) else x
                for x in inputs
            ]
            if not (self._due(key) and self._captured(key, moved)):
                return self._run(*moved)
        graph, slots, outputs = self._graphs[key]
        for slot, value in zip(slots, inputs, strict=True):
            if isinstance(slot, Tensor):
                slot.copy_(value, non_blocking=True)
        graph.replay()
        return [each.clone() for each in outputs]

    def _due(self, key: Hashable) -> bool:
        if not self._replays or len(self._graphs) == MAX_GRAPHS:
            return False
        if len(self._calls) == MAX_COUNTED:
            self._calls.clear()
        key = (key, threading.get_ident())  # each thread has library handles of its own to warm
        self._calls[key] += 1
        return self._calls[key] == EAGER_CALLS + 1

    def _captured(self, key: Hashable, inputs: list[Any]) -> bool:
        try:
            self._graphs[key] = self._capture(inputs)
        except RuntimeError as error:
            logging.getLogger(__name__).warning("going on without CUDA graphs: %s", error)
            self._replays = False
            if self._generator:  # its state may still count as being captured
                self._generator.graphsafe_set_state(self._generator.clone_state())
        return self._replays

    def _capture(self, inputs: list[Any]) -> _Graph:
        slots = [x.clone() if isinstance(x, Tensor) else x for x in inputs]
        graph = torch.cuda.CUDAGraph()
        if self._generator:
            graph.register_generator_state(self._generator)
        with _capturing:
            torch.cuda.empty_cache()  # the graph's own pool cannot draw on it
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            collects = gc.isenabled()
            gc.disable()  # freeing another graph would spoil this one
            try:
                return _Graph(graph, slots, self._run(*slots))
            finally:
                if collects:
                    gc.enable()
                graph.capture_end()


MIN_PADDED = 1024


@functools.cache
def constant(values: tuple, device: torch.device) -> Tensor:
    """Return a float tensor that is uploaded once and never freed."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def padded(values: np.ndarray, device: torch.device) -> Tensor:
    """For a GPU, fill the last axis with zeros up to a power of two, so that few lengths occur."""
    length = values.shape[-1]
    if device.type == "cpu":
        return torch.from_numpy(values)
    room = np.zeros((*values.shape[:-1], max(MIN_PADDED, 1 << length.bit_length())), values.dtype)
    room[..., :length] = values
    return torch.from_numpy(room)
