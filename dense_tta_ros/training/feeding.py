"""Training data from worker processes. One core cannot keep a GPU busy."""

import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from tqdm import tqdm

T = TypeVar("T")


class _Draws(IterableDataset):
    def __init__(self, draw: Callable[[np.random.Generator], Any], seed: int) -> None:
        self._draw, self._seed = draw, seed

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        rng = np.random.default_rng([self._seed, worker.id if worker else 0])
        while True:
            yield self._draw(rng)


def feed(
    draw: Callable[[np.random.Generator], T], rng: np.random.Generator, device: torch.device
) -> Iterator[T]:
    """Yield draws without end: for a GPU from all cores but one, and otherwise from this one."""
    workers = len(os.sched_getaffinity(0)) - 1 if device.type == "cuda" else 0
    if workers:
        cv2.setNumThreads(0)  # its pool does not survive a fork
    draws = _Draws(draw, int(rng.integers(2**63)))
    context = "fork" if workers else None
    loader = DataLoader(
        draws, None, num_workers=workers, collate_fn=lambda x: x, multiprocessing_context=context
    )
    return iter(loader)


def rendered(
    render: Callable[[np.random.Generator], T],
    count: int,
    rng: np.random.Generator,
    device: torch.device,
) -> list[T]:
    scenes = itertools.islice(feed(render, rng, device), count)
    return list(tqdm(scenes, "Rendering scenes", count, disable=None))
