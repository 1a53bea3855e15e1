"""One thing to time, and the frames for it. They need no data, and their answers mean nothing."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np

from dense_tta_ros.frame import Frame
from dense_tta_ros.sensors.projection import pinhole
from dense_tta_ros.tasks import TASKS, Task

# The task and the setting `model` of each. Completion has its real weights at hand.
MODELS = {
    "completion": ("completion", ""),
    "depth": ("depth", "seeded:dinov2"),
    "segmentation": ("segmentation", "seeded:dinov2"),
    "msg-chn": ("completion", "seeded:msg-chn"),
    "segformer-b0": ("segmentation", "seeded:segformer-b0"),
    "segformer-b5": ("segmentation", "seeded:segformer-b5"),
}
EVERY_FRAME = {"capr.gate": "none", "svdp.min_shift": "0", "svdp.keyframe_period": "1"}
FRAMES, PERIOD_NS = 8, 100_000_000
BOXES = 12
SCANNED_SHARE = 2 / 3  # of the rows, from the bottom
MIN_TIMED = 3

T = TypeVar("T")
Figures = dict[str, Any]


class Case(NamedTuple):
    """Each phase is timed for about `seconds`."""

    model: str
    method: str
    shape: tuple[int, int]
    points: int
    overrides: dict[str, str]
    seconds: float

    def settings(self, **changes: str) -> dict[str, str]:
        task, model = MODELS[self.model]
        chosen = {"task": task, "model": model, "method": self.method}
        return {**EVERY_FRAME, **self.overrides, **chosen, **changes}

    @property
    def task(self) -> Task:
        return TASKS[MODELS[self.model][0]]

    def timed(self, run: Callable[[], T], warm_up: int = 1) -> list[T]:
        for _ in range(warm_up):
            run()
        results: list[T] = []
        start = time.perf_counter()
        while len(results) < MIN_TIMED or time.perf_counter() - start < self.seconds:
            results.append(run())
        return results


def ms_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)


def percentiles(name: str, times_ms: Any) -> Figures:
    return {f"{name}_p{rank}_ms": float(np.percentile(times_ms, rank)) for rank in (50, 99)}


def seeded_frames(shape: tuple[int, int], points: int, count: int = FRAMES) -> list[Frame]:
    """Return views of textured boxes on a slope, with about `points` pixels measured."""
    rng, (height, width), frames = np.random.default_rng(0), shape, []
    for index in range(count):
        depth_m = np.repeat(
            1 / np.linspace(0.02, 0.25, height, dtype=np.float32)[:, None], width, 1
        )
        image = np.full((height, width, 3), 100, np.uint8)
        for box_m in np.sort(rng.uniform(3, 30, BOXES))[::-1]:
            corner = rng.integers((width, height))
            corners = corner.tolist(), (corner + height // 4).tolist()
            cv2.rectangle(depth_m, *corners, [box_m], cv2.FILLED)
            cv2.rectangle(image, *corners, rng.uniform(40, 160, 3).tolist(), cv2.FILLED)
        image += rng.integers(0, 30, image.shape, np.uint8)
        measured = rng.random(shape, np.float32) < points / (SCANNED_SHARE * height * width)
        measured[: round((1 - SCANNED_SHARE) * height)] = False
        frames.append(
            Frame(image, depth_m * measured, pinhole(0.6 * width, shape), index * PERIOD_NS)
        )
    return frames
