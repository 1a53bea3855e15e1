"""dense-tta speed"""

import importlib.util
import itertools
import json
import multiprocessing
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor

from tabulate import tabulate
from tqdm import tqdm

from dense_tta_ros.atomic import check_new, replace_whole
from dense_tta_ros.engine.meter import software_versions
from dense_tta_ros.errors import InputError
from dense_tta_ros.runtime.allocator import keep_freed_memory
from dense_tta_ros.sensors.limits import check_image_size
from dense_tta_ros.settings import load_settings
from dense_tta_ros.speed.case import MODELS, Case, Figures
from dense_tta_ros.speed.python import time_python

VERSION = 1
# Beyond Python: what times each, and the package that it needs, which a bare GPU machine lacks.
TIMERS = {
    "stages": ("speed.stages", "rosbags"),
    "command": ("speed.command", "rosbags"),
    "nodes": ("ros.launch.probing", "rclpy"),
}
CASE = ("model", "method", "size", "points")
TABLES = {
    "Python. F is a stock fp32 forward pass, and a frame is an answer and a learning step": (
        *(
            "precision",
            "stock_ms",
            "onnx_ms",
            "frozen_ms",
            "answer_p50_ms",
            "answer_p99_ms",
            "learn_p50_ms",
        ),
        *("learn_p99_ms", "answer_f", "frame_f", "beside_ms", "per_second", "python_mb", "gpu_mb"),
    ),
    "Around the model": (
        *(f"{x}_p50_ms" for x in ("pair", "decode", "project", "filter", "encode", "publish")),
        *("around_p50_ms", "around_p99_ms"),
    ),
    "`dense-tta run` a frame and in all, and a node's latency": (
        *("command_p50_ms", "command_p99_ms", "command_s", "command_mb"),
        *("node_p50_ms", "node_p99_ms", "node_mb"),
    ),
}


def run(options: Namespace) -> None:
    if not options.models or not MODELS.keys() >= set(options.models):
        raise InputError(f"--models takes some of {', '.join(MODELS)}")
    if not options.through or not {"python", *TIMERS} >= set(options.through):
        raise InputError(f"--through takes some of python, {', '.join(TIMERS)}")
    if not options.method:
        raise InputError("--method names no method")
    if options.out:
        check_new(options.out)
    groups = []
    for (width, height, points), method in itertools.product(options.inputs, options.method):
        check_image_size(width, height)
        common = (method, (height, width), points, dict(options.set), options.seconds)
        cases = [Case(name, *common) for name in options.models]
        groups += [cases] if options.together else [[case] for case in cases]
        for case in cases:
            load_settings(case.settings())
    through = [each for each in options.through if _possible(each)]
    rows = [row for cases in tqdm(groups, disable=None) for row in _timed(cases, through)]

    for title, columns in TABLES.items():
        if keys := [key for key in columns if any(key in row for row in rows)]:
            titles = [
                *CASE,
                *(key.replace("_f", "_F").replace("_", "\n", 1).replace("_", " ") for key in keys),
            ]
            cells = [[row.get(key) for key in (*CASE, *keys)] for row in rows]
            digits = [".2f" if key.endswith("_f") else ".1f" for key in (*CASE, *keys)]
            print(f"\n{title}\n\n{tabulate(cells, titles, floatfmt=digits)}")
    print(f"\nLearning on every frame. {rows[0].get('hardware', '')}")
    if options.out:
        results = {"version": VERSION, "software": software_versions(), "cases": rows}
        replace_whole(options.out, (json.dumps(results, indent=2) + "\n").encode())


def _possible(interface: str) -> bool:
    if interface == "python" or importlib.util.find_spec(TIMERS[interface][1]):
        return True
    print(f"Not timing the {interface}: {TIMERS[interface][1]} is not installed")
    return False


def _timed(cases: list[Case], through: list[str]) -> list[Figures]:
    rows = _in_python(cases) if "python" in through else [{} for _ in cases]
    for case, row in zip(cases, rows, strict=True):
        row |= {"model": case.model, "method": load_settings(case.settings()).method}
        row |= {"size": f"{case.shape[1]}x{case.shape[0]}", "points": case.points}
        for name in (each for each in TIMERS if each in through):
            module = importlib.import_module(f"dense_tta_ros.{TIMERS[name][0]}")
            row |= getattr(module, f"time_{name}")(case)
    return rows


def _in_python(cases: list[Case]) -> list[Figures]:
    """In a process of their own, for its peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), keep_freed_memory) as pool:
        return pool.submit(time_python, cases).result()
