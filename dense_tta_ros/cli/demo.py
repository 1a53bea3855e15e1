"""dense-tta demo: one drive through the real nodes, first frozen and then adapting."""

import importlib.util
import json
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from dense_tta_ros.benchmark.metrics import check_depth_range
from dense_tta_ros.benchmark.reference import with_reference
from dense_tta_ros.benchmark.report import means_table, segments_table
from dense_tta_ros.data.bag import write_bag
from dense_tta_ros.data.readers import open_source, read_captures
from dense_tta_ros.data.source import Source
from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.errors import InputError
from dense_tta_ros.ros.local import LocalGraph
from dense_tta_ros.ros.plan import NodeSpec, adapt_plan
from dense_tta_ros.sensors.assembler import Capture
from dense_tta_ros.sensors.transforms import pose_text
from dense_tta_ros.settings import SensorSettings, load_settings


def run(options: Namespace) -> None:
    if importlib.util.find_spec("rclpy") is None:
        raise InputError(
            "the demo needs rclpy: source your ROS 2 installation, or install the extra 'ros'"
        )
    overrides = {"model": options.model, **dict(options.set)}
    settings = load_settings(overrides)
    Engine(settings)  # a bad model or device should fail before the long steps
    range_m = check_depth_range(*options.depth_range)
    source = open_source(options.source, dict(options.topic))
    overrides |= _sensor_settings(source, settings.sensors)
    options.out.mkdir(parents=True, exist_ok=True)
    animation = options.out.resolve() / "demo.webp"

    runs = []
    with tempfile.TemporaryDirectory(prefix="dense-tta-") as scratch:
        bag = Path(scratch, "drive")
        write_bag(
            with_reference(source, settings.sensors)
            .first(options.frames)
            .with_progress(f"Recording {source.name}"),
            bag,
        )
        for method in dict.fromkeys(["frozen", settings.method]):
            print(f"Replaying through adapt_node with method {method}", flush=True)
            scoring = {"min_depth_m": range_m[0], "max_depth_m": range_m[1], "segment": source.name}
            if method == settings.method:
                scoring["animation"] = str(animation)
            runs.append(
                {"method": method, **_replay(bag, {**overrides, "method": method}, scoring)}
            )

    if len(runs[0]["segments"]) > 1:
        print("\n" + segments_table(runs))
    print("\n" + means_table(runs))
    reference = "ground truth" if source.has_truth else "range data hidden from the node"
    print(f"\nErrors are of the published pixels, against {reference} ({source.name}).")
    print(f"Animation: {animation}")


def _sensor_settings(source: Source, sensors: SensorSettings) -> dict[str, str]:
    """Return what a node needs to know that the replayed topics may not tell it."""
    capture = next(item for _, item in read_captures(source, sensors) if isinstance(item, Capture))
    known: dict[str, str] = {"range_input": source.range_input}
    if capture.extrinsics is not None:  # PyPI's ROS has no tf2_msgs
        known["sensors.extrinsics"] = pose_text(capture.extrinsics)
    return known


def _replay(bag: Path, settings: dict[str, Any], scoring: dict[str, Any]) -> dict[str, Any]:
    scores = bag.with_name(f"{settings['method']}.json")
    (adapt,) = adapt_plan({})
    with LocalGraph() as graph:
        graph.start(replace(adapt, parameters=adapt.parameters | settings))
        graph.start(NodeSpec("score_node", "score", {"out": str(scores), **scoring}))
        graph.wait(
            graph.start(NodeSpec("replay_node", "replay", {"source": str(bag), "subscribers": 2}))
        )
    result: dict[str, Any] = json.loads(scores.read_text("utf-8")) if scores.exists() else {}
    if not result.get("segments"):
        raise InputError("no answer could be scored: the log above says why")
    return result
