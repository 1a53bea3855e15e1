"""Publishing a recording's messages, with /clock, at the pace of their stamps."""

import threading
import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rosgraph_msgs.msg import Clock

from dense_tta_ros.ros.base import LATCHED
from dense_tta_ros.sensors.messages import clock_message, serialize

QUEUE_DEPTH = 10
POLL_S = 0.02
SETTLE_S = 1.0  # for a subscriber to follow what it has discovered, or take the last message


class Stopped(Exception):
    """The node was told to stop while it waited."""


class Player:
    def __init__(self, node: Node, rate: float) -> None:
        self._node, self._rate = node, rate
        self.publishers: dict[str, Any] = {}
        self._clock = node.create_publisher(Clock, "/clock", 1)
        self._stopping, self._due_s, self._last_ns = threading.Event(), 0.0, 0

    def advertise(self, topic: str, kind: Any) -> None:
        qos = LATCHED if topic == "/tf_static" else QUEUE_DEPTH
        self.publishers[topic] = self._node.create_publisher(kind, topic, qos)

    def publish(self, topic: str, message: Any) -> None:
        if topic in self.publishers:
            self.publishers[topic].publish(serialize(message))

    def restart(self) -> None:
        """Let the next time be due at once."""
        self._due_s = self._last_ns = 0

    def reach(self, time_ns: int) -> None:
        """Wait until a time of the recording is due, and put the clock there."""
        now_s, gap_s = time.monotonic(), max(0, time_ns - self._last_ns) / 1e9 / self._rate
        # What is late does not hurry the rest: a burst would count as the nodes' drops.
        self._due_s = max(now_s, self._due_s + gap_s) if self._due_s else now_s
        self.pause(self._due_s - now_s)
        # A simulator's clock, or another replay's, is not disturbed.
        if time_ns > self._last_ns and self._node.count_publishers("/clock") < 2:
            self._clock.publish(serialize(clock_message(time_ns)))
        self._last_ns = max(self._last_ns, time_ns)

    def pause(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise Stopped

    def until(self, condition: Callable[[], Any]) -> None:
        while not condition():
            self.pause(POLL_S)

    def stop(self) -> None:
        self._stopping.set()
