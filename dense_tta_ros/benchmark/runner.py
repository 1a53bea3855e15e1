"""Lockstep runs: every frame is scored, and only then learnt from."""

import itertools
import platform
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from tqdm import tqdm

from dense_tta_ros import __version__
from dense_tta_ros.benchmark.metrics import Scoreboard, check_depth_range, depth_errors
from dense_tta_ros.benchmark.reference import with_reference
from dense_tta_ros.data.sequence import Sequence, Stretch
from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame, LabelPrediction, Prediction, Sample
from dense_tta_ros.settings import Settings

RESULTS_VERSION = 1
WARM_UP_FRAMES = 2

Range = tuple[float, float]


def benchmark(sequence: Sequence, methods: list[Settings], range_m: Range) -> dict[str, Any]:
    """Run the methods side by side on one stream, and return what results.json holds.

    `range_m` is scored where a stretch has no range of its own.
    """
    task, sources = methods[0].task, [each.source for each in sequence.stretches]
    stretches = [_scored(each, methods[0]) for each in sequence.stretches]
    schemes = {each.scheme().name: each.scheme() for each in sources if task == "segmentation"}
    if len(schemes) > 1:
        raise InputError(f"one run cannot score both {' and '.join(schemes)} labels")
    scheme = next(iter(schemes.values()), None)
    runs = [(settings, Engine(settings), Scoreboard(scheme)) for settings in methods]
    total = sequence.rounds * sum(each.frames for each in stretches)
    stream = _stream(stretches, methods[0], sequence.rounds)
    for index, (round_number, own_range_m, sample) in enumerate(
        tqdm(stream, sequence.name, total, unit="frame", disable=None)
    ):
        for _, engine, board in runs:
            prediction, figures = _step(
                engine, sample.frame, index >= min(WARM_UP_FRAMES, total - 1)
            )
            if isinstance(prediction, LabelPrediction):
                if sample.labels is not None:
                    maps = prediction.labels, prediction.uncertainty, sample.labels
                    board.add_labels(round_number, sample.segment, *maps)
            elif sample.truth_m is not None:
                maps = prediction.depth_m, prediction.uncertainty_m, sample.truth_m
                figures |= depth_errors(*maps, own_range_m or range_m)
            board.add(round_number, sample.segment, figures)

    results = [
        {
            "method": settings.method,
            **board.summary(),
            "rollbacks": engine.guard.rollbacks if engine.guard else 0,
            "device": str(engine.device),
            "precision": engine.precision,
            "settings": settings.model_dump(),
        }
        for settings, engine, board in runs
    ]
    if not results[0]["mean"].keys() & {"mae_mm", "miou"}:
        in_range = f"reference point between {range_m[0]} and {range_m[1]} m"
        raise InputError(f"{sequence.name} has no {'labelled pixel' if scheme else in_range}")
    references = {"ground truth" if each.has_truth else "hidden range data" for each in sources}
    conditions = [each.conditions for each in stretches]
    processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {
        "version": RESULTS_VERSION,
        "source": sequence.name,
        "task": task,
        "reference": f"{scheme.name} labels" if scheme else " or ".join(sorted(references)),
        "simulated_weather": list(dict.fromkeys(x.weather for x in conditions if x.weather)),
        "depth_range_m": list(range_m),
        "conditions": [each.model_dump(exclude_defaults=True) for each in conditions],
        "software": {
            "dense_tta_ros": __version__,
            "torch": torch.__version__,
            "python": platform.python_version(),
        },
        "hardware": f"{processor}, {torch.get_num_threads()} threads",
        "runs": results,
    }


def _scored(stretch: Stretch, settings: Settings) -> Stretch:
    """Return the stretch with a reference to score it against."""
    source = stretch.source
    source.check_inputs(settings.task)
    if settings.task == "segmentation":
        return stretch
    if stretch.conditions.depth_range:
        check_depth_range(*stretch.conditions.depth_range)
    if not (source := with_reference(source, settings.sensors, settings.task == "depth")).has_truth:
        raise InputError(f"{source.name} has neither ground_truth nor range data to score against")
    return replace(stretch, source=source)


def _stream(
    stretches: list[Stretch], settings: Settings, rounds: int
) -> Iterator[tuple[int, Range | None, Sample]]:
    for round_number, stretch in itertools.product(range(1, rounds + 1), stretches):
        for sample in stretch.samples(settings.sensors, settings.task != "completion"):
            if settings.range_input == "none":
                sample = replace(sample, frame=sample.frame.without_ranges())
            yield round_number, stretch.conditions.depth_range, sample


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
