"""dense-tta demo: one drive through the real nodes, first frozen and then adapting."""

import importlib.util
import json
import sys
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from dense_tta_ros.benchmark.metrics import check_depth_range
from dense_tta_ros.benchmark.reference import with_reference
from dense_tta_ros.benchmark.report import HEADLINES, means_table, segments_table
from dense_tta_ros.data.bag import write_bag
from dense_tta_ros.data.readers import open_labelled, read_captures
from dense_tta_ros.data.source import Source
from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.errors import InputError
from dense_tta_ros.models.dino import BACKBONE
from dense_tta_ros.models.hub import UnreachableModelError, model_folder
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
    range_m = check_depth_range(*options.depth_range)
    source = open_labelled(options.source, dict(options.topic), options.labels)
    tasks, overrides = options.tasks or _default_tasks(source), dict(options.set)
    arguments = {
        "tasks": ",".join(tasks),
        "model": options.model,
        "method": overrides.pop("method", ""),
    }
    nodes = [_with(node, overrides) for node in adapt_plan(arguments)]
    settings = {
        task: load_settings(node.parameters) for task, node in zip(tasks, nodes, strict=True)
    }
    for task, each in settings.items():
        source.check_inputs(task)
        Engine(each)  # a bad model or device should fail before the long steps
    sensors = settings[tasks[0]].sensors
    nodes = [_with(node, _sensor_settings(source, sensors) | overrides) for node in nodes]
    scoring = {
        "tasks": arguments["tasks"],
        "segment": source.name,
        "min_depth_m": range_m[0],
        "max_depth_m": range_m[1],
    }
    if source.has_labels and "segmentation" in tasks:
        scoring["labels"] = source.scheme().name
    options.out.mkdir(parents=True, exist_ok=True)
    animation = options.out.resolve() / "demo.webp"

    with tempfile.TemporaryDirectory(prefix="dense-tta-") as scratch:
        bag = Path(scratch, "drive")
        recording = with_reference(source, sensors).first(options.frames)
        write_bag(recording.with_progress(f"Recording {source.name}"), bag)
        print("Replaying through adapt_node, frozen", flush=True)
        frozen = _replay(bag, [_with(node, {"method": "frozen"}) for node in nodes], scoring)
        print("Replaying through adapt_node, adapting", flush=True)
        adapted = _replay(bag, nodes, scoring | {"animation": str(animation)})

    for task, each in settings.items():
        runs = [{"method": "frozen", **frozen[task]}, {"method": each.method, **adapted[task]}]
        print(f"\n{task.capitalize()}\n")
        if len(runs[0]["segments"]) > 1 and HEADLINES[task] in runs[0]["mean"]:
            print(segments_table(task, runs), end="\n\n")
        print(means_table(runs))
    reference = (
        "ground truth"
        if source.has_truth or source.has_labels
        else "range data hidden from the node"
    )
    print(f"\nErrors are of the frames and pixels published, against {reference} ({source.name}).")
    print(f"Animation: {animation}")


def _default_tasks(source: Source) -> list[str]:
    if source.range_input == "none":
        return ["depth", "segmentation"] if source.calibrated else ["segmentation"]
    try:
        model_folder(BACKBONE)
    except UnreachableModelError as error:
        print(f"Leaving out segmentation: {error}", file=sys.stderr)
        return ["completion"]
    return ["completion", "segmentation"]


def _with(node: NodeSpec, parameters: dict[str, Any]) -> NodeSpec:
    return replace(node, parameters=node.parameters | parameters)


def _sensor_settings(source: Source, sensors: SensorSettings) -> dict[str, str]:
    """Return what a node needs to know that the replayed topics may not tell it."""
    capture = next(item for _, item in read_captures(source, sensors) if isinstance(item, Capture))
    known: dict[str, str] = {"range_input": source.range_input}
    if capture.extrinsics is not None:  # PyPI's ROS has no tf2_msgs
        known["sensors.extrinsics"] = pose_text(capture.extrinsics)
    return known


def _replay(bag: Path, nodes: list[NodeSpec], scoring: dict[str, Any]) -> dict[str, Any]:
    """Return the scores by task."""
    scores = bag.with_name("scores.json")
    scores.unlink(missing_ok=True)
    with LocalGraph() as graph:
        for node in (*nodes, NodeSpec("score_node", "score", {"out": str(scores), **scoring})):
            graph.start(node)
        playing = {"source": str(bag), "subscribers": len(nodes) + 1}
        graph.wait(graph.start(NodeSpec("replay_node", "replay", playing)))
    tasks = json.loads(scores.read_text("utf-8"))["tasks"] if scores.exists() else {}
    if not any(each["segments"] for each in tasks.values()):
        raise InputError("no frame was answered: the log above says why")
    return dict(tasks)
