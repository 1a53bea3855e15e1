"""probe_node, for `dense-tta speed`: a camera and LiDAR that time adapt_node's answers."""

import json
import time
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field
from std_msgs.msg import String

from dense_tta_ros.ros.base import SchemaNode, message_type
from dense_tta_ros.ros.replay.protocol import RECORD, NodeRecord
from dense_tta_ros.sensors.messages import serialize, stamp_ns
from dense_tta_ros.settings.group import Group, validated
from dense_tta_ros.speed.case import MIN_TIMED, PERIOD_NS, percentiles
from dense_tta_ros.speed.stages import seeded_stream
from dense_tta_ros.tasks import TASKS

WARM_UP = 2
RESEND_S = 5.0  # beyond the usual: a frame is lost while the node renews a subscription


class ProbeSettings(Group):
    task: str = Field(default="completion", description="Whose outputs to wait for.")
    width: int = Field(default=640, description="Of the images.")
    height: int = Field(default=480, description="Likewise.")
    points: int = Field(default=500, description="In a cloud.")
    seconds: float = Field(default=1, description="How long to time for.")
    out: str = Field(default="", description="The JSON file for the figures.")


class ProbeNode(SchemaNode):
    """Sends at 10 Hz, but waits for each answer, so that no frame queues behind another."""

    def __init__(self) -> None:
        super().__init__("probe_node")
        self._settings = settings = validated(ProbeSettings, self.given_parameters())
        self._stream = seeded_stream((settings.height, settings.width), settings.points)
        topics, prefix = ("camera_info", "points", "image"), TASKS[settings.task].topic_prefix
        self._sensors = {x: self.create_publisher(message_type(x), x, 2) for x in topics}
        for name in ("image", "uncertainty"):
            self.create_subscription(
                message_type("image"), prefix + name, partial(self._hear, name), 2
            )
        self.create_subscription(String, prefix + RECORD, self._note, 10)
        self.create_timer(PERIOD_NS / 1e9, self._send)
        self._awaited: set[tuple[str, int]] = set()
        self._latencies_ms: list[float] = []
        self._publishing_ms: list[float] = []
        self._sent_s = self._started_s = 0.0

    def _send(self) -> None:
        usual_s = max(self._latencies_ms, default=0) / 1000
        lost = time.monotonic() > self._sent_s + 2 * usual_s + RESEND_S
        if not self._sensors["image"].get_subscription_count() or (self._awaited and not lost):
            return
        messages = next(self._stream)
        packed = {each.topic: serialize(each.content) for each in messages}
        self._awaited |= {(name, messages[0].time_ns) for name in ("image", "uncertainty")}
        self._sent_s = time.monotonic()
        for topic, data in packed.items():
            self._sensors[topic].publish(data)

    def _hear(self, name: str, message: Any) -> None:
        self._awaited = {x for x in self._awaited if x[1] >= stamp_ns(message)}
        self._awaited.discard((name, stamp_ns(message)))
        if self._awaited:
            return
        now_s = time.monotonic()
        self._latencies_ms.append(1000 * (now_s - self._sent_s))
        if len(timed_ms := self._latencies_ms[WARM_UP:]) < 1:
            self._started_s = now_s
        if len(timed_ms) >= MIN_TIMED and now_s > self._started_s + self._settings.seconds:
            figures = percentiles("node", timed_ms) | percentiles(
                "publish", self._publishing_ms[1:]
            )
            Path(self._settings.out).write_text(json.dumps(figures), "utf-8")
            self.finished = True

    def _note(self, message: String) -> None:
        self._publishing_ms.append(
            NodeRecord.model_validate_json(message.data).figures["publish_ms"]
        )
