"""dense-tta bench"""

import json
from argparse import Namespace
from dataclasses import replace

from dense_tta_ros.benchmark.metrics import check_depth_range
from dense_tta_ros.benchmark.report import means_table, report_page, segments_table
from dense_tta_ros.benchmark.runner import benchmark
from dense_tta_ros.data.readers import open_labelled
from dense_tta_ros.data.sequence import Sequence, is_sequence_file, read_sequence
from dense_tta_ros.errors import InputError
from dense_tta_ros.settings import load_settings


def run(options: Namespace) -> None:
    if not options.method:
        raise InputError("--method names no method")
    shared = {"task": options.task, "model": options.model, **dict(options.set)}
    if options.no_lidar:
        shared["range_input"] = "none"
    methods = [load_settings({**shared, "method": method}) for method in options.method]
    range_m = check_depth_range(*options.depth_range)
    sequence = _sequence(options)
    if options.frames:
        sequence = sequence.first(options.frames)
    options.out.mkdir(parents=True, exist_ok=True)

    results = benchmark(
        replace(sequence, rounds=options.rounds or sequence.rounds), methods, range_m
    )
    (options.out / "results.json").write_text(json.dumps(results, indent=2) + "\n", "utf-8")
    (options.out / "report.html").write_text(report_page(results), "utf-8")
    if len(results["runs"][0]["segments"]) > 1:
        print(segments_table(results["task"], results["runs"]), end="\n\n")
    print(means_table(results["runs"]))
    print(f"\nWrote {options.out / 'report.html'} and {options.out / 'results.json'}")


def _sequence(options: Namespace) -> Sequence:
    topics = dict(options.topic)
    if not is_sequence_file(options.source):
        return Sequence.of(open_labelled(options.source, topics, options.labels), options.weather)
    if options.weather:
        raise InputError("a sequence file sets its own weather: leave out --weather")
    return read_sequence(options.source, {"labels": options.labels, "topics": topics})
