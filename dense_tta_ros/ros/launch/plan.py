"""Which nodes to start, and how. The launch files, the demo and the tests all ask here."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.topics import camera_info_beside
from dense_tta_ros.settings.tasks import by_task
from dense_tta_ros.tasks import Task, parse_tasks, task_list
from dense_tta_ros.user_input import read_yaml

LAUNCH_ARGUMENTS = {
    "image": ("image", "Colour or grey sensor_msgs/Image or CompressedImage."),
    "camera_info": ("", "Its sensor_msgs/CameraInfo. Empty: camera_info beside the image."),
    "points": ("points", "sensor_msgs/PointCloud2 from the LiDAR."),
    "sparse_depth": ("", "A depth image registered to the camera, used instead of points."),
    "tasks": (
        "completion,segmentation",
        "Of completion, depth and segmentation: a node each, in one process.",
    ),
    "method": ("", "For the tasks that have it, or TASK=METHOD,TASK=METHOD. Empty: the defaults."),
    "model": ("", "The setting of that name. With several tasks: TASK=MODEL,TASK=MODEL."),
    "extrinsics": ("", "The setting sensors.extrinsics: 'x y z qx qy qz qw'. Empty: use TF."),
    "params_file": ("", "A parameter file, such as a copy of config/adapt.yaml."),
    "namespace": ("", "Namespace of the nodes and their outputs."),
    "rviz": ("false", "Also start RViz, on the previews of the outputs."),
}
MAX_NESTING = 8  # of a parameter file
SWITCHES = {"true": True, "1": True, "false": False, "0": False}  # as launch's own conditions


@dataclass(frozen=True)
class NodeSpec:
    """A process. With no `name`, it names its nodes itself."""

    executable: str
    name: str
    parameters: dict[str, Any] = field(default_factory=dict)
    remappings: dict[str, str] = field(default_factory=dict)
    parameter_files: tuple[str, ...] = ()
    namespace: str = ""
    ros_arguments: tuple[str, ...] = ()

    def command(self) -> list[str]:
        """Return the command line that starts this node with no `ros2` tool."""
        remappings = {
            "__node": self.name,
            "__ns": "/" + self.namespace.strip("/"),
            **self.remappings,
        }
        line = [sys.executable, "-m", "dense_tta_ros.ros", self.executable, "--ros-args"]
        line += self.ros_arguments
        for path in self.parameter_files:
            line += ["--params-file", path]
        for old, new in remappings.items():
            line += ["-r", f"{old}:={new}"] if new else []
        for key, value in self.parameters.items():
            line += ["-p", f"{key}:={json.dumps(value, ensure_ascii=False)}"]
        return line


@dataclass(frozen=True)
class Viewer:
    """RViz, with a file of config/."""

    file: str
    namespace: str
    sim_time: bool = False


@dataclass(frozen=True)
class Plan:
    """If the node named `last` is set, its end ends the run, and any other's is a failure."""

    nodes: list[NodeSpec]
    viewer: Viewer | None = None
    last: str = ""


def with_defaults(
    arguments: Mapping[str, str], declared: Mapping[str, tuple[str, str]]
) -> dict[str, str]:
    return {name: arguments.get(name) or default for name, (default, _) in declared.items()}


def is_on(given: Mapping[str, str], name: str) -> bool:
    if given[name].lower() not in SWITCHES:
        raise InputError(f"{name} must be true or false, not {given[name]!r}")
    return SWITCHES[given[name].lower()]


def viewer_file(tasks: list[Task]) -> str:
    return "_and_".join(sorted(task.output for task in tasks)) + ".rviz"


def robot_plan(arguments: Mapping[str, str]) -> Plan:
    """Return all that adapt.launch.py starts."""
    given = with_defaults(arguments, LAUNCH_ARGUMENTS)
    viewer = Viewer(viewer_file(parse_tasks(given["tasks"])), given["namespace"])
    return Plan(adapt_plan(given), viewer if is_on(given, "rviz") else None)


def adapt_plan(arguments: Mapping[str, str]) -> list[NodeSpec]:
    """Turn adapt.launch.py's arguments into processes. Empty ones leave params_file in charge."""
    given = with_defaults(arguments, LAUNCH_ARGUMENTS)
    given["camera_info"] = given["camera_info"] or camera_info_beside(given["image"])
    remappings = {
        topic: given[topic]
        for topic in ("image", "camera_info", "points", "sparse_depth")
        if given[topic]
    }
    parameters = {"sensors.extrinsics": given["extrinsics"]} if given["extrinsics"] else {}
    if given["sparse_depth"]:
        parameters["range_input"] = "sparse_depth"

    files = (str(Path(given["params_file"]).expanduser()),) if given["params_file"] else ()
    tasks = parse_tasks(given["tasks"])
    for file in files:
        check_parameter_file(Path(file), given["namespace"], [task.node_name for task in tasks])
    own = {f"{task.name}.{key}": value for task in tasks for key, value in parameters.items()}
    own |= by_task(tasks, given["method"], given["model"])
    name = ""
    if len(tasks) == 1:
        name, own = tasks[0].node_name, {x.partition(".")[2]: y for x, y in own.items()}
    own = {"task": task_list(tasks), **own}
    return [NodeSpec("adapt_node", name, own, remappings, files, given["namespace"])]


def check_parameter_file(path: Path, namespace: str, nodes: Sequence[str]) -> None:
    """Refuse a file that reaches none of the nodes: ROS would pass over it in silence."""
    if not path.is_file():
        raise InputError(f"params_file {path} does not exist")
    names = [f"/{namespace.strip('/')}/{node}".replace("//", "/") for node in nodes]
    sections = list(_sections(read_yaml(path), ""))
    if not any(re.fullmatch(_pattern(section), name) for section in sections for name in names):
        raise InputError(
            f"params_file {path} has parameters for {', '.join(sections) or 'no node'}, and "
            f"none for {' or '.join(names)}: put them under `/**:` and then `ros__parameters:`"
        )


def _sections(tree: Any, prefix: str) -> Iterator[str]:
    if isinstance(tree, dict) and prefix.count("/") < MAX_NESTING:
        for key, branch in tree.items():
            if key == "ros__parameters":
                yield prefix
            else:
                yield from _sections(branch, f"{prefix}/{str(key).strip('/')}")


def _pattern(section: str) -> str:
    return re.escape(section).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
