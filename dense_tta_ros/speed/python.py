"""Times of the engine through Python, from a frame in host memory to its answer there."""

import itertools
import resource
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from dense_tta_ros.engine.assembly import load_completion
from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.engine.meter import COSTS, Meter
from dense_tta_ros.frame import Frame
from dense_tta_ros.models.camera import seeded
from dense_tta_ros.models.camera.loading import load_camera_model
from dense_tta_ros.runtime import onnx_graphs
from dense_tta_ros.runtime.cores import use_threads
from dense_tta_ros.runtime.devices import choose_device, hardware_name, host_tensor, unit_image
from dense_tta_ros.runtime.graphs import free_memory
from dense_tta_ros.settings import Settings, load_settings
from dense_tta_ros.speed.case import Case, Figures, ms_since, percentiles, seeded_frames

WARM_UP = {"cpu": 1, "cuda": 12}  # on a GPU, until each graph has been captured


def time_python(cases: list[Case]) -> list[Figures]:
    """Time the cases side by side, each on its share of the cores."""
    count, gather = torch.get_num_threads() // len(cases), threading.Barrier(len(cases))

    def timed(case: Case) -> Figures:
        use_threads(count)
        try:
            return _time(case, gather.wait)
        except BaseException:
            gather.abort()
            raise

    with ThreadPoolExecutor(len(cases)) as threads:
        return list(threads.map(timed, cases))


def _time(case: Case, gather: Callable[[], Any]) -> Figures:
    """`gather` starts the overlapped phase."""
    settings = load_settings(case.settings())
    device = choose_device(settings.device)
    frames = itertools.cycle(seeded_frames(case.shape, case.points))
    warm_up, on_gpu = WARM_UP[device.type], device.type == "cuda"

    engine = Engine(settings)
    first_ms = _lockstep(engine, next(frames))[0]
    answer_ms, learn_ms, steps = np.transpose(
        case.timed(lambda: _lockstep(engine, next(frames)), warm_up)
    )
    figures = {
        "method": settings.method,
        "precision": engine.precision,
        "quality": engine.parts.quality,
        "hardware": hardware_name(device),
        "first_ms": first_ms,
        **percentiles("answer", answer_ms),
        **percentiles("learn", learn_ms),
        "learn_fraction": steps.mean(),
    }
    gather()
    overlapped = _overlapped(engine, frames)
    periods_ms, beside_ms = np.transpose(case.timed(lambda: next(overlapped), warm_up))
    overlapped.close()
    figures |= {
        "beside_ms": np.median(beside_ms),
        "per_second": 1000 / periods_ms.mean(),
        "python_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
        **({"gpu_mb": torch.cuda.max_memory_reserved(device) / 1e6} if on_gpu else {}),
    }

    engine = Engine(load_settings(case.settings(method="frozen")))
    frozen_ms = np.median(case.timed(lambda: _lockstep(engine, next(frames))[0], warm_up))
    free_memory()
    stock, *inputs = _stock_network(settings, next(frames), device)
    stock_ms = np.median(case.timed(partial(_forward_ms, stock, *inputs)))
    if engine.parts.stream and engine.parts.stream.backbone:
        graph = onnx_graphs.exported(stock, lambda values: _first(stock(values)), *inputs)
        session = onnx_graphs.Session(graph, torch.get_num_threads())
        figures["onnx_ms"] = np.median(case.timed(partial(_forward_ms, session, *inputs)))
    return figures | {
        "frozen_ms": frozen_ms,
        "stock_ms": stock_ms,
        "answer_f": np.median(answer_ms) / stock_ms,
        "frame_f": np.mean(answer_ms + learn_ms) / stock_ms,
    }


def _stock_network(settings: Settings, frame: Frame, device: torch.device) -> list[Any]:
    """Return the plain fp32 network, and its inputs on the device."""
    image = unit_image(host_tensor(frame.image).to(device))
    if settings.spec.needs_ranges:
        network: Any = load_completion(settings.model).model
        points = network.arrange(frame.sparse_depth_m[None], device)
        inputs = [image, *(each.to(device) for each in points)]
    else:
        model, name = load_camera_model(settings), settings.model.removeprefix(seeded.PREFIX)
        own = name in seeded.SEGFORMERS
        network = seeded.seeded_network(name, settings.spec, stock=True) if own else model.network
        inputs = [model.rules(frame.focal_px, frame.shape).to_input(image)]
    return [network.to(device).eval().requires_grad_(False), *inputs]


def _first(output: Any) -> torch.Tensor:
    return output if isinstance(output, torch.Tensor) else output[0]


@torch.no_grad()
def _forward_ms(network: Any, *inputs: torch.Tensor) -> float:
    start = time.perf_counter()
    float(_first(network(*inputs)).flatten()[0])  # reading a value waits for a GPU
    return ms_since(start)


def _lockstep(engine: Engine, frame: Frame) -> list[float]:
    """Return the times of the answer and of the learning in ms, and whether there was a step."""
    meter = Meter(engine)
    engine.step(frame)
    figures = meter.read()
    return [figures[name] for name in COSTS]


def _overlapped(
    engine: Engine, frames: Iterator[Frame]
) -> Generator[tuple[float, float], None, None]:
    """Answer each frame while learning from the one before. Yields the period and answer in ms."""
    with ThreadPoolExecutor(1) as learner:
        learning = learner.submit(bool)
        for frame in frames:
            start = time.perf_counter()
            prediction = engine.predict(frame)
            answer_ms = ms_since(start)
            learning.result()
            learning = learner.submit(engine.learn, frame, prediction)
            yield ms_since(start), answer_ms
