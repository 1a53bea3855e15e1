"""Which nodes to start, and how. The launch file, the demo and the tests all ask here."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dense_tta_ros.errors import InputError

LAUNCH_ARGUMENTS = {
    "image": ("image", "Colour or grey sensor_msgs/Image."),
    "camera_info": ("", "Its sensor_msgs/CameraInfo. Empty: camera_info beside the image."),
    "points": ("points", "sensor_msgs/PointCloud2 from the LiDAR."),
    "sparse_depth": ("", "A depth image registered to the camera, used instead of points."),
    "tasks": ("completion", "Comma-separated tasks, one node each."),
    "method": ("", "The setting of that name."),
    "model": ("", "The setting of that name."),
    "extrinsics": ("", "The setting sensors.extrinsics: 'x y z qx qy qz qw'. Empty: use TF."),
    "params_file": ("", "A parameter file, such as a copy of config/adapt.yaml."),
    "namespace": ("", "Namespace of the nodes and their outputs."),
}
SETTING_OF_ARGUMENT = {"method": "method", "model": "model", "extrinsics": "sensors.extrinsics"}


@dataclass(frozen=True)
class NodeSpec:
    executable: str
    name: str
    parameters: dict[str, Any] = field(default_factory=dict)
    remappings: dict[str, str] = field(default_factory=dict)
    parameter_files: tuple[str, ...] = ()
    namespace: str = ""

    def command(self) -> list[str]:
        """Return the command line that starts this node with no `ros2` tool."""
        remappings = {
            "__node": self.name,
            "__ns": "/" + self.namespace.strip("/"),
            **self.remappings,
        }
        words = [sys.executable, "-m", "dense_tta_ros.ros", self.executable, "--ros-args"]
        for path in self.parameter_files:
            words += ["--params-file", path]
        for old, new in remappings.items():
            words += ["-r", f"{old}:={new}"]
        for key, value in self.parameters.items():
            words += ["-p", f"{key}:={json.dumps(value, ensure_ascii=False)}"]
        return words


def adapt_plan(arguments: Mapping[str, str]) -> list[NodeSpec]:
    """Turn adapt.launch.py's arguments into nodes. Empty ones leave params_file in charge."""
    given = {
        name: arguments.get(name) or default for name, (default, _) in LAUNCH_ARGUMENTS.items()
    }
    folder, slash, _ = given["image"].rpartition("/")
    given["camera_info"] = given["camera_info"] or f"{folder}{slash}camera_info"
    remappings = {
        topic: given[topic]
        for topic in ("image", "camera_info", "points", "sparse_depth")
        if given[topic]
    }
    parameters = {key: given[name] for name, key in SETTING_OF_ARGUMENT.items() if given[name]}
    if given["sparse_depth"]:
        parameters["range_input"] = "sparse_depth"

    files = (str(Path(given["params_file"]).expanduser()),) if given["params_file"] else ()
    if files and not Path(files[0]).is_file():
        raise InputError(f"params_file {files[0]} does not exist")
    tasks = dict.fromkeys(task.strip() for task in given["tasks"].split(","))
    if not all(task.isidentifier() for task in tasks):
        raise InputError(f"tasks must be names with commas between them, not {given['tasks']!r}")
    return [
        NodeSpec(
            "adapt_node",
            f"dense_tta_{task}",
            {"task": task, **parameters},
            remappings,
            files,
            given["namespace"],
        )
        for task in tasks
    ]
