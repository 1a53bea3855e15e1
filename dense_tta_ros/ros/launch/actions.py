"""From a plan to `ros2 launch`'s actions. Only the launch files import this."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ament_index_python.packages import PackageNotFoundError, get_package_share_directory
from launch.actions import DeclareLaunchArgument, EmitEvent, OpaqueFunction, RegisterEventHandler
from launch.event_handlers import OnProcessIO
from launch.events import Shutdown
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from dense_tta_ros.errors import InputError
from dense_tta_ros.ros.launch.plan import NodeSpec, Plan, Viewer

PACKAGE = "dense_tta_ros"
REPORT_PATIENCE_S = "60"  # after Ctrl-C, for the node that writes the report


def launch_description(
    arguments: Mapping[str, tuple[str, str]], planner: Callable[[Mapping[str, str]], Plan]
) -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    start = OpaqueFunction(function=lambda x: _actions(planner(x.launch_configurations)))
    return LaunchDescription([*declared, start])


def _actions(plan: Plan) -> list[Any]:
    actions = [_rviz(plan.viewer)] if plan.viewer else []
    if not plan.last:
        return [*actions, *map(_node, plan.nodes)]
    outcome = _Outcome(plan.last)
    for spec in plan.nodes:
        patience = {"sigterm_timeout": REPORT_PATIENCE_S} if spec.name == plan.last else {}
        node = _node(spec, on_exit=partial(outcome.end, spec), **patience)
        listening = OnProcessIO(target_action=node, on_stderr=partial(outcome.hear, spec))
        actions += [RegisterEventHandler(listening), node]
    return actions


def _node(spec: NodeSpec, **options: Any) -> Node:
    # With its type stated, launch does not read a text as YAML.
    values = {key: ParameterValue(x, value_type=type(x)) for key, x in spec.parameters.items()}
    return Node(
        package=PACKAGE,
        executable=spec.executable,
        name=spec.name or None,
        namespace=spec.namespace,
        parameters=[*spec.parameter_files, values],
        remappings=list(spec.remappings.items()),
        ros_arguments=list(spec.ros_arguments),
        output="screen",
        **options,
    )


def _rviz(viewer: Viewer) -> Node:
    try:
        get_package_share_directory("rviz2")
    except PackageNotFoundError:
        raise InputError("rviz:=true needs the package rviz2, which is not installed") from None
    return Node(
        package="rviz2",
        executable="rviz2",
        namespace=viewer.namespace,
        arguments=["-d", str(Path(get_package_share_directory(PACKAGE), "config", viewer.file))],
        parameters=[{"use_sim_time": viewer.sim_time}],
    )


class _Outcome:
    """Ends the launch with its last node. Launch itself would return 0 whichever node failed."""

    def __init__(self, last: str) -> None:
        self._last, self._decided = last, False
        self._last_lines: dict[tuple[str, str], str] = {}

    def hear(self, spec: NodeSpec, event: Any) -> None:
        if lines := event.text.decode(errors="replace").strip().splitlines():
            self._last_lines[spec.namespace, spec.name] = lines[-1]

    def end(self, spec: NodeSpec, event: Any, context: Any) -> list[Any]:
        last = spec.name == self._last
        if self._decided or (context.is_shutdown and not last):
            return []
        self._decided = True
        if last and not event.returncode:
            return [EmitEvent(event=Shutdown(reason="the replay has ended"))]
        cause = f"{spec.executable} stopped with status {event.returncode}"
        if event.returncode > 0:
            cause = self._last_lines.get((spec.namespace, spec.name), cause)
        return [OpaqueFunction(function=partial(_fail, cause))]


def _fail(cause: str, _: Any) -> None:
    raise InputError(cause)
