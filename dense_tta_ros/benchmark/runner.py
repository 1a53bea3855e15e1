"""Lockstep runs: every frame is scored, and only then learnt from."""

import platform
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from dense_tta_ros import __version__
from dense_tta_ros.benchmark.metrics import Scoreboard, depth_errors
from dense_tta_ros.benchmark.reference import with_reference
from dense_tta_ros.data.readers import read_samples
from dense_tta_ros.data.source import Source
from dense_tta_ros.data.weather import WEATHERS, weather_frame
from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame, LabelPrediction, Prediction, Sample
from dense_tta_ros.settings import Settings

RESULTS_VERSION = 1
WARM_UP_FRAMES = 2
CLEAR = "clear"


def benchmark(
    source: Source,
    methods: Sequence[Settings],
    range_m: tuple[float, float],
    rounds: int = 1,
    weathers: Sequence[str] = (),
) -> dict[str, Any]:
    """Run the methods side by side on one stream, and return what results.json holds."""
    if unknown := set(weathers) - {CLEAR, *WEATHERS}:
        raise InputError(
            f"unknown weather {min(unknown)!r}: choose from {', '.join([CLEAR, *WEATHERS])}"
        )
    task = methods[0].task
    source.check_inputs(task)
    scheme = source.scheme() if task == "segmentation" else None
    scored = source if scheme else with_reference(source, methods[0].sensors)
    if not (scheme or scored.has_truth):
        raise InputError(f"{source.name} has neither ground_truth nor range data to score against")
    runs = [(settings, Engine(settings), Scoreboard(scheme)) for settings in methods]
    stream = _stream(scored, methods[0], rounds, weathers)
    total = source.frames * rounds * max(1, len(weathers))
    for index, (round_number, sample) in enumerate(
        tqdm(stream, source.name, total, unit="frame", disable=None)
    ):
        for _, engine, board in runs:
            timed = index >= min(WARM_UP_FRAMES, total - 1)
            prediction, figures = _step(engine, sample.frame, timed)
            if isinstance(prediction, LabelPrediction):
                if sample.labels is not None:
                    board.add_labels(round_number, sample.segment, prediction.labels, sample.labels)
            elif sample.truth_m is not None:
                figures |= depth_errors(
                    prediction.depth_m, prediction.uncertainty_m, sample.truth_m, range_m
                )
            board.add(round_number, sample.segment, figures)

    results = [
        {
            "method": settings.method,
            **board.summary(),
            "device": str(engine.device),
            "precision": engine.precision,
            "settings": settings.model_dump(),
        }
        for settings, engine, board in runs
    ]
    if not results[0]["mean"].keys() & {"mae_mm", "miou"}:
        wanted = (
            "labelled pixel"
            if scheme
            else f"reference point between {range_m[0]} and {range_m[1]} m"
        )
        raise InputError(f"{source.name} has no {wanted}")
    reference = "ground truth" if source.has_truth else "hidden range data"
    processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {
        "version": RESULTS_VERSION,
        "source": source.name,
        "task": task,
        "reference": f"{scheme.name} labels" if scheme else reference,
        "simulated_weather": list(weathers),
        "depth_range_m": list(range_m),
        "software": {
            "dense_tta_ros": __version__,
            "torch": torch.__version__,
            "python": platform.python_version(),
        },
        "hardware": f"{processor}, {torch.get_num_threads()} threads",
        "runs": results,
    }


def _stream(
    source: Source, settings: Settings, rounds: int, weathers: Sequence[str]
) -> Iterator[tuple[int, Sample]]:
    for round_number in range(1, rounds + 1):
        for weather in weathers or [""]:
            for index, sample in enumerate(read_samples(source, settings.sensors)):
                frame = sample.frame
                if weather in WEATHERS:
                    frame = weather_frame(
                        weather, frame, np.random.default_rng([index, *weather.encode()])
                    )
                if settings.range_input == "none":
                    frame = replace(frame, sparse_depth_m=np.zeros_like(frame.sparse_depth_m))
                yield round_number, replace(sample, frame=frame, segment=weather or sample.segment)


def _step(engine: Engine, frame: Frame, timed: bool) -> tuple[Prediction, dict[str, float]]:
    start = time.perf_counter()
    prediction = engine.predict(frame)
    answered = time.perf_counter()
    figures = {"learn_fraction": float(engine.learn(frame, prediction))}
    if timed:
        figures |= {
            "predict_ms": 1000 * (answered - start),
            "learn_ms": 1000 * (time.perf_counter() - answered),
        }
    return prediction, figures
