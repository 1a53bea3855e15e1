"""The choice of device and precision."""

import functools
import time

import numpy as np
import torch

from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame
from dense_tta_ros.methods.frozen import ModelPredictor
from dense_tta_ros.models.checkpoint import load_checkpoint

MIN_SPEED_UP = 1.15  # clear of timing noise, so that a machine gets the same answer every time
MAX_DEPTH_CHANGE = 0.001
TIMED_RUNS = 3


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device {name!r} is not available: torch sees {torch.cuda.device_count()} GPUs"
        )
    return device


@functools.cache
def bf16_pays(model_name: str, device: torch.device) -> bool:
    """Measure whether bf16 answers faster than fp32 on this CPU, and with the same depth.

    Once a process, so that methods run side by side share one precision.
    """
    if device.type != "cpu":
        return False
    model, frame = load_checkpoint(model_name).model, _probe_frame()
    (full_s, full_m), (half_s, half_m) = (
        _trial(ModelPredictor(model, device, bf16), frame) for bf16 in (False, True)
    )
    return (
        full_s > MIN_SPEED_UP * half_s
        and float(np.abs(half_m / full_m - 1).mean()) < MAX_DEPTH_CHANGE
    )


def _probe_frame() -> Frame:
    """Return a small frame: a box before a slope."""
    rng = np.random.default_rng(0)
    depth_m = np.repeat(np.linspace(30, 5, 160, dtype=np.float32)[:, None], 320, axis=1)
    depth_m[40:100, 100:200] = 4
    image = (depth_m[..., None] * 6 + rng.uniform(0, 40, (*depth_m.shape, 3))).astype(np.uint8)
    intrinsics = np.array([[300.0, 0, 160], [0, 300, 80], [0, 0, 1]])
    return Frame(image, depth_m * (rng.random(depth_m.shape) < 0.04), intrinsics)


def _trial(predictor: ModelPredictor, frame: Frame) -> tuple[float, np.ndarray]:
    times_s = []
    for _ in range(TIMED_RUNS):
        start = time.perf_counter()
        depth_m = predictor.predict(frame).depth_m
        times_s.append(time.perf_counter() - start)
    return min(times_s), depth_m
