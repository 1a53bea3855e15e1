"""dense-tta speed"""

import json
import multiprocessing
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from tabulate import tabulate
from tqdm import tqdm

from dense_tta_ros import __version__
from dense_tta_ros.allocator import keep_freed_memory
from dense_tta_ros.benchmark.seeded import TASKS
from dense_tta_ros.benchmark.speed import Case, time_case
from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.limits import check_image_size

VERSION = 1
GATHERING_S = 600
COLUMNS = {
    **{key: key for key in ("model", "method", "size", "points", "precision")},
    "stock_ms": "stock\nforward",
    "frozen_ms": "frozen\nanswer",
    "answer_p50_ms": "answer\np50",
    "answer_p99_ms": "answer\np99",
    "learn_p50_ms": "learn\np50",
    "learn_p99_ms": "learn\np99",
    "beside_ms": "answer beside\nlearning",
    "per_second": "frames\na second",
    "gpu_mb": "GPU\nMB",
}


def run(options: Namespace) -> None:
    if not options.models or not TASKS.keys() >= set(options.models):
        raise InputError(f"--models takes some of {', '.join(TASKS)}")
    groups = []
    for width, height, points in options.inputs:
        check_image_size(width, height)
        cases = [Case(name, (height, width), points, dict(options.set)) for name in options.models]
        groups += [cases] if options.together else [[case] for case in cases]
        for case in cases:
            case.settings()
    rows = [row for cases in tqdm(groups, disable=None) for row in _timed(cases, options.seconds)]
    keys = [key for key in COLUMNS if rows[0][key] is not None]
    print(
        tabulate(
            [[row[x] for x in keys] for row in rows], [*map(COLUMNS.get, keys)], floatfmt=".1f"
        )
    )
    print(
        f"\nTimes in ms, learning on every frame. {rows[0]['hardware']}, torch {torch.__version__}."
    )
    if options.out:
        software = {"dense_tta_ros": __version__, "torch": torch.__version__}
        results = {"version": VERSION, "software": software, "cases": rows}
        options.out.write_text(json.dumps(results, indent=2) + "\n", "utf-8")


def _timed(cases: list[Case], seconds: float) -> list[dict[str, Any]]:
    """Several cases run at once in processes of their own, as nodes do."""
    if len(cases) == 1:
        return [time_case(cases[0], seconds)]
    context = multiprocessing.get_context("spawn")
    with (
        context.Manager() as manager,
        ProcessPoolExecutor(len(cases), context, keep_freed_memory) as pool,
    ):
        gather = manager.Barrier(len(cases), timeout=GATHERING_S)
        runs = [pool.submit(_time_beside_others, case, seconds, gather) for case in cases]
        return [each.result() for each in runs]


def _time_beside_others(case: Case, seconds: float, gather: Any) -> dict[str, Any]:
    return time_case(case, seconds, gather.wait)
