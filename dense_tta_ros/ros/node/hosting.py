"""Which nodes an adapt_node process holds: one for each of the tasks that it is given."""

import sys
from collections.abc import Iterator

from rclpy.node import Node

from dense_tta_ros.engine.host import Host
from dense_tta_ros.errors import explained
from dense_tta_ros.ros.node.adapt_node import EXECUTABLE, AdaptNode
from dense_tta_ros.tasks import COMPLETION, parse_tasks


def hosted_nodes() -> Iterator[tuple[AdaptNode, bool]]:
    """Make each, and say whether it is the last. Completion, which needs no download, is first."""
    asking = Node(
        EXECUTABLE,
        automatically_declare_parameters_from_overrides=True,
        start_parameter_services=False,
        enable_rosout=False,
    )
    given = {key: each.value for key, each in asking.get_parameters_by_prefix("").items()}
    asking.destroy_node()
    named = given.get("task", COMPLETION.name)
    tasks = parse_tasks(",".join(named) if isinstance(named, list) else str(named))
    host = Host(tasks, given.get("lockstep") is not True, given)
    order, started = sorted(tasks, key=lambda task: not task.needs_ranges), False
    for task in order:
        try:
            node = AdaptNode(task, host)
        except Exception as error:
            if given.get("required") is True or (task is order[-1] and not started):
                raise
            print(
                f"{EXECUTABLE}: going on without {task.name}: {explained(error)}", file=sys.stderr
            )
        else:
            started = True
            yield node, task is order[-1]
