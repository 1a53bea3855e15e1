"""replay_node: publishes a bag or a data set at the pace of its stamps."""

import threading
import time
from pathlib import Path

from pydantic import Field

from dense_tta_ros.data.readers import open_source
from dense_tta_ros.errors import InputError
from dense_tta_ros.ros.base import LATCHED, SchemaNode, message_type, topic_name
from dense_tta_ros.sensors.compressed import is_compressed
from dense_tta_ros.sensors.images import decode_colour, decode_depth
from dense_tta_ros.sensors.messages import TOPICS, image_message, serialize
from dense_tta_ros.settings.group import Group, validated

QUEUE_DEPTH = 5
SETTLE_S = 1.0  # for discovery before the first frame, and for delivery after the last


class ReplaySettings(Group):
    source: str = Field(
        default="", description="A bag, a KITTI raw drive, a plain folder or 'simulated'."
    )
    topics: str = Field(
        default="", description="Which of a bag's topics to use, as 'image=/a points=/b'."
    )
    rate: float = Field(
        default=1.0, ge=0.01, le=100, description="Speed relative to the recording."
    )
    loop: bool = Field(default=False, description="Start again at the end.")
    subscribers: int = Field(
        default=1, ge=0, le=100, description="Wait for this many subscribers to image."
    )


class ReplayNode(SchemaNode):
    def __init__(self) -> None:
        super().__init__("replay_node")
        self._settings = settings = validated(ReplaySettings, self.given_parameters())
        self.declare_settings(settings)
        if not settings.source:
            raise InputError(
                "set the parameter source to a bag, a KITTI raw drive or a plain folder"
            )
        chosen = dict(word.partition("=")[::2] for word in settings.topics.split())
        self._source = open_source(Path(settings.source).expanduser(), chosen)
        self._outputs = {
            topic: self.create_publisher(
                kind, topic_name(topic), LATCHED if topic == "tf_static" else QUEUE_DEPTH
            )
            for topic in TOPICS
            if (kind := message_type(topic))
        }
        self._stopping = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="replay")
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def _run(self) -> None:
        try:
            if self._settings.subscribers:
                self.get_logger().info(
                    f"waiting for subscribers to {self.resolve_topic_name('image')}"
                )
            while self._outputs["image"].get_subscription_count() < self._settings.subscribers:
                if self._stopping.wait(0.05):
                    return
            self._stopping.wait(SETTLE_S)
            while self._play() and self._settings.loop:
                pass
            self._stopping.wait(SETTLE_S)
        except Exception as error:
            self._failure = error
        finally:
            self.finished = True

    def _play(self) -> bool:
        """Publish the source once. False means that the node was stopped meanwhile."""
        due_s, last_ns = None, 0
        for topic, time_ns, content in self._source.with_progress("Replaying"):
            if is_compressed(content):  # the publishers are made before the first message is read
                pixels = (decode_colour if topic == "image" else decode_depth)(content)
                content = image_message(pixels, content.header)
            data = serialize(content)
            now_s = time.monotonic()
            due_s = (
                now_s
                if due_s is None
                else due_s + max(0, time_ns - last_ns) / 1e9 / self._settings.rate
            )
            last_ns = max(last_ns, time_ns)
            if self._stopping.wait(due_s - now_s):
                return False
            if topic in self._outputs:
                self._outputs[topic].publish(data)
        return True
