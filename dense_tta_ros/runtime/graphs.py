"""CUDA graph replay. Launching a network's kernels one by one takes longer than running them."""

import functools
import gc
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from dense_tta_ros.errors import warn
from dense_tta_ros.runtime.devices import uploaded

EAGER_CALLS = 2  # with the same shapes, so that the first answers do not wait for a capture
MAX_GRAPHS = 96
MAX_COUNTED = 1000
MIN_PADDED = 1024


class _Graph(NamedTuple):
    graph: Any
    inputs: Any
    outputs: Any


class _Graphs:
    """Every graph of the process.

    Destroying one frees a cuBLAS workspace that the others use, so they only ever go together.
    Before torch 2.7, a replay fails while another thread captures.
    """

    def __init__(self) -> None:
        self.by_key: dict[Hashable, _Graph] = {}
        self.made: list[Any] = []  # those whose capture failed too
        self.pools: dict[Hashable, Any] = {}
        self.replaying, self.capturing = threading.Lock(), threading.Lock()


_graphs = _Graphs()


def free_memory() -> None:
    """Give back what discarded engines held. Those that live on capture their graphs again."""
    with _graphs.capturing, _graphs.replaying:
        if _graphs.made:
            for index in range(torch.cuda.device_count()):
                if torch.cuda.memory_reserved(index):
                    torch.cuda.synchronize(index)
        for each in (_graphs.by_key, _graphs.made, _graphs.pools):
            each.clear()
        gc.collect()
        torch.cuda.empty_cache()


class Replayed:
    """Calls a function with its tensors moved to a device, and on a GPU replays it as a graph.

    The function takes and returns tensors, which may be nested in tuples, and takes hashable
    values. `static` says that it reads nothing back from the device, draws no random numbers and
    changes no state but tensors, in place. One thread at a time may call it.
    """

    def __init__(self, run: Callable[..., Any], device: torch.device, static: bool) -> None:
        self._run, self._device = run, device
        self._replays, self._owner = static and device.type == "cuda", object()
        self._calls: Counter[Hashable] = Counter()

    def __call__(self, *inputs: Any) -> Any:
        if self._device.type == "cuda":
            inputs = tree_map_only(Tensor, lambda x: uploaded(x, self._device), inputs)
        if not self._replays:
            return self._run(*inputs)
        leaves = tree_flatten(inputs)[0]
        key = (self._owner, *((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves))
        if key not in _graphs.by_key and self._due(key):
            self._capture(key, inputs)
        with _graphs.replaying:
            if (found := _graphs.by_key.get(key)) and not _graphs.capturing.locked():
                for slot, value in zip(tree_leaves(found.inputs), leaves, strict=True):
                    if isinstance(slot, Tensor):
                        slot.copy_(value)
                found.graph.replay()
                return tree_map_only(Tensor, Tensor.clone, found.outputs)
        return self._run(*inputs)

    def _due(self, key: Hashable) -> bool:
        if len(self._calls) == MAX_COUNTED:
            self._calls.clear()
        key = (key, threading.get_ident())  # each thread has library handles of its own to warm
        self._calls[key] += 1
        return self._calls[key] > EAGER_CALLS and len(_graphs.made) < MAX_GRAPHS

    def _capture(self, key: Hashable, inputs: Any) -> None:
        if not _graphs.capturing.acquire(blocking=False):
            return
        collects = gc.isenabled()
        try:
            with _graphs.replaying:  # so that none is under way
                _graphs.made.append(graph := torch.cuda.CUDAGraph())
            slots = tree_map_only(Tensor, Tensor.clone, inputs)
            pool = _graphs.pools.setdefault(self._owner, torch.cuda.graph_pool_handle())
            torch.cuda.empty_cache()  # the graph's own pool cannot draw on it
            gc.disable()  # a finaliser's call into CUDA would spoil the capture
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                outputs = self._run(*slots)
            finally:
                graph.capture_end()
            _graphs.by_key[key] = _Graph(graph, slots, outputs)
        except RuntimeError as error:
            warn(f"going on without CUDA graphs: {error}")
            self._replays = False
        finally:
            if collects:
                gc.enable()
            _graphs.capturing.release()


@functools.cache
def constant(values: tuple, device: torch.device) -> Tensor:
    """Return a float tensor that is uploaded once and never freed, as a graph needs."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def padded(values: np.ndarray, device: torch.device) -> Tensor:
    """For a GPU, fill the last axis with zeros up to a power of two, so that few lengths occur."""
    length = values.shape[-1]
    if device.type == "cpu":
        return torch.from_numpy(values)
    room = np.zeros((*values.shape[:-1], max(MIN_PADDED, 1 << length.bit_length())), values.dtype)
    room[..., :length] = values
    return torch.from_numpy(room)
