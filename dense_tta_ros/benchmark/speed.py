"""Times of the engine through Python, from a frame in host memory to its answer there."""

import copy
import itertools
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

from dense_tta_ros.benchmark.seeded import TASKS, seeded_frames, seeded_model
from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.engine.hardware import choose_device, free_memory
from dense_tta_ros.frame import Frame
from dense_tta_ros.methods.inputs import host_tensor, unit_image
from dense_tta_ros.models.camera_model import CameraModel
from dense_tta_ros.models.checkpoint import load_checkpoint
from dense_tta_ros.models.preprocessing import Shape
from dense_tta_ros.settings import Settings, load_settings

FRAMES = 8
MIN_TIMED = 3
WARM_UP = {"cpu": 2, "cuda": 12}  # on a GPU, until each graph has been captured
EVERY_FRAME = {"capr.gate": "none", "svdp.min_shift": 0}


class Case(NamedTuple):
    model: str
    shape: Shape
    points: int
    overrides: dict[str, str]

    def settings(self, **changes: str) -> Settings:
        return load_settings(
            {"task": TASKS[self.model], **EVERY_FRAME, **self.overrides, **changes}
        )


def time_case(
    case: Case, seconds: float, gather: Callable[[], Any] = lambda: None
) -> dict[str, Any]:
    """Time each phase for about `seconds`. `gather` is called before the last."""
    settings, model = case.settings(), seeded_model(case.model)
    device = choose_device(settings.device)
    frames = itertools.cycle(seeded_frames(case.shape, case.points, FRAMES))
    warm_up = WARM_UP[device.type]

    def timed(run: Callable[[], Any], warm_up: int) -> list[Any]:
        for _ in range(warm_up):
            run()
        results: list[Any] = []
        start = time.perf_counter()
        while len(results) < MIN_TIMED or time.perf_counter() - start < seconds:
            results.append(run())
        return results

    stock_ms = np.median(timed(_stock_forward(copy.deepcopy(model), next(frames), device), 2))
    engine = Engine(case.settings(method="frozen"), copy.deepcopy(model))
    frozen_ms = np.median(timed(lambda: _lockstep(engine, next(frames))[0], warm_up))
    del engine
    free_memory()
    if on_gpu := device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)

    engine = Engine(settings, model)
    first_ms = _lockstep(engine, next(frames))[0]
    answer_ms, learn_ms, steps = np.transpose(
        timed(lambda: _lockstep(engine, next(frames)), warm_up)
    )
    gather()
    overlapped = _overlapped(engine, frames)
    periods_ms, beside_ms = np.transpose(timed(lambda: next(overlapped), 2))
    return {
        "model": case.model,
        "method": settings.method,
        "size": f"{case.shape[1]}x{case.shape[0]}",
        "points": case.points,
        "precision": engine.precision,
        "stock_ms": stock_ms,
        "frozen_ms": frozen_ms,
        "first_ms": first_ms,
        **_percentiles("answer", answer_ms),
        **_percentiles("learn", learn_ms),
        "learn_fraction": steps.mean(),
        "beside_ms": np.median(beside_ms),
        "per_second": 1000 / periods_ms.mean(),
        "gpu_mb": torch.cuda.max_memory_reserved(device) / 1e6 if on_gpu else None,
        "host_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
        "hardware": torch.cuda.get_device_name(device)
        if on_gpu
        else f"{torch.backends.cpu.get_cpu_capability()} CPU, {torch.get_num_threads()} threads",
    }


def _percentiles(name: str, times_ms: np.ndarray) -> dict[str, float]:
    return {f"{name}_p{rank}_ms": float(np.percentile(times_ms, rank)) for rank in (50, 99)}


def _ms_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)


def _stock_forward(model: CameraModel | None, frame: Frame, device: torch.device) -> Callable:
    """Return a timer of one eager fp32 pass, with its input already on the device."""
    image = unit_image(host_tensor(frame.image).to(device))
    if model is None:
        network: Any = load_checkpoint("").model
        inputs = [
            image,
            *(x.to(device) for x in network.arrange(frame.sparse_depth_m[None], device)),
        ]
    else:
        network = getattr(model.network, "model", model.network)  # transformers' own, if it is one
        inputs = [model.rules(frame.focal_px, frame.shape).to_input(image)]
    network.to(device)

    @torch.no_grad()
    def run() -> float:
        start = time.perf_counter()
        float(network(*inputs)[0].flatten()[0])  # reading a value waits for a GPU
        return _ms_since(start)

    return run


def _lockstep(engine: Engine, frame: Frame) -> tuple[float, float, bool]:
    start = time.perf_counter()
    prediction = engine.predict(frame)
    answer_ms = _ms_since(start)
    stepped = engine.learn(frame, prediction)
    return answer_ms, _ms_since(start) - answer_ms, stepped


def _overlapped(engine: Engine, frames: Iterator[Frame]) -> Iterator[tuple[float, float]]:
    """Answer each frame while learning from the one before. Yields the period and answer in ms."""
    with ThreadPoolExecutor(1) as learner:
        learning = learner.submit(bool)
        for frame in frames:
            start = time.perf_counter()
            prediction = engine.predict(frame)
            answer_ms = _ms_since(start)
            learning.result()
            learning = learner.submit(engine.learn, frame, prediction)
            yield _ms_since(start), answer_ms
