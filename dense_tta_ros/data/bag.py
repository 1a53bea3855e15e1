"""Reading rosbag2 and ROS 1 bags, and writing rosbag2."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import apsw
import numpy as np
from rosbags.highlevel import AnyReader, AnyReaderError
from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
    TopicInfo,
)
from rosbags.rosbag2 import Writer

from dense_tta_ros.data.source import RangeInput, Source
from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.images import METRES_PER_UNIT, unpack
from dense_tta_ros.sensors.messages import (
    IMAGE_TOPICS,
    TOPICS,
    TYPESTORE,
    Message,
    serialize,
    types_of,
)
from dense_tta_ros.sensors.topics import base_topic, camera_info_beside, is_rectified

# SQLite at version 8 is the newest form that Humble plays: it cannot parse version 9's QoS.
BAG_VERSION = 8
RANGE_TOPICS: tuple[RangeInput, ...] = ("points", "sparse_depth")
_NEVER = QosTime(0, 0)
LATCHED = Qos(
    QosHistory.KEEP_LAST, 1, QosReliability.RELIABLE, QosDurability.TRANSIENT_LOCAL,
    _NEVER, _NEVER, QosLiveliness.AUTOMATIC, _NEVER, avoid_ros_namespace_conventions=False,
)  # fmt: skip


def is_bag(path: Path) -> bool:
    return (path / "metadata.yaml").is_file() or path.suffix in (".mcap", ".db3", ".bag")


def write_bag(messages: Iterable[Message], path: Path) -> None:
    """Write a new bag. It appears under its name only once it is whole."""
    if path.exists():
        raise InputError(f"{path} exists already, and is left as it is")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        with Writer(draft, version=BAG_VERSION) as writer:  # type: ignore[arg-type]
            connections = {}
            for topic, time_ns, content in messages:
                if topic not in connections:
                    qos = [LATCHED] if topic == "tf_static" else []
                    connections[topic] = writer.add_connection(
                        f"/{topic}",
                        content.__msgtype__,
                        typestore=TYPESTORE,
                        offered_qos_profiles=qos,
                    )
                writer.write(connections[topic], time_ns, serialize(content))
        draft.rename(path)


def open_bag(path: Path, chosen: Mapping[str, str]) -> Source:
    """Open a bag. `chosen` names the bag's topic for any input that it has several of."""
    with _reader(path) as reader:
        names = _find_topics(reader, chosen)
        held: list[RangeInput] = [topic for topic in RANGE_TOPICS if topic in names]
        frames = min(reader.topics[names[topic]].msgcount for topic in ("image", *held))
    topics = {name: topic for topic, name in names.items()}

    def messages() -> Iterator[Message]:
        with _reader(path) as reader:
            wanted = [connection for connection in reader.connections if connection.topic in topics]
            for connection, time_ns, raw in reader.messages(wanted):
                topic = topics[connection.topic]
                content: Any = reader.deserialize(raw, connection.msgtype)
                if hasattr(content, "K"):  # as ROS 1 spells it
                    vars(content).update({x: getattr(content, x.upper()) for x in "dkrp"})
                if topic == "camera_info" and is_rectified(names["image"]):
                    # The name that said so is about to be lost.
                    content.d = np.zeros_like(content.d)
                yield Message(topic, time_ns, content)

    return Source(
        path.resolve().stem,
        messages,
        frames,
        held[0] if held else "none",
        has_truth="ground_truth" in names,
        has_labels="labels" in names,
        calibrated="camera_info" in names,
    )


@contextmanager
def _reader(path: Path) -> Iterator[AnyReader]:
    try:
        with AnyReader([path], default_typestore=TYPESTORE) as reader:
            yield reader
    except (AnyReaderError, apsw.Error) as error:
        raise InputError(f"{path} is not a readable bag: {error}") from None


def _find_topics(reader: AnyReader, chosen: Mapping[str, str]) -> dict[str, str]:
    """Map our topics to the bag's: by choice, else by name, else as the only one that fits."""
    held = {name: info for name, info in reader.topics.items() if info.msgcount}
    listing = ", ".join(f"{name} ({info.msgtype})" for name, info in held.items()) or "nothing"
    names = {topic: f"/{topic}" for topic in TOPICS if f"/{topic}" in held}
    names |= {topic: "/" + name.lstrip("/") for topic, name in chosen.items()}
    for topic, name in names.items():
        if topic not in TOPICS or name not in held or held[name].msgtype not in types_of(topic):
            raise InputError(f"{name} cannot serve as {topic!r}; the bag holds {listing}")

    for topic in ("image", "camera_info", "points", "sparse_depth"):
        if topic in names or (topic in RANGE_TOPICS and names.keys() & RANGE_TOPICS):
            continue
        fitting = [
            name
            for name, info in held.items()
            if name not in names.values() and _fits(reader, name, info, topic)
            if name == base_topic(name) or base_topic(name) not in held
        ]
        if topic == "camera_info":
            beside_image = camera_info_beside(names["image"])
            fitting = [beside_image] if beside_image in fitting else fitting
        if len(fitting) > 1:
            raise InputError(f"choose one of {', '.join(fitting)} with --topic {topic}=NAME")
        if fitting:
            names[topic] = fitting[0]
        elif topic == "image":
            raise InputError(f"the bag has no topic for image; it holds {listing}")
    if names.keys() & RANGE_TOPICS and "camera_info" not in names:
        raise InputError(f"the bag has no topic for camera_info; it holds {listing}")
    if names.keys() >= {"points", "sparse_depth"}:
        del names["points" if "sparse_depth" in chosen else "sparse_depth"]
    return names


def _fits(reader: AnyReader, name: str, info: TopicInfo, topic: str) -> bool:
    if info.msgtype not in types_of(topic):
        return False
    if topic not in IMAGE_TOPICS:
        return True
    connection, _, raw = next(reader.messages(info.connections))
    try:
        _, encoding = unpack(reader.deserialize(raw, connection.msgtype))
    except InputError:  # the name must do, and reading the topic will name the cause
        encoding = "mono16"
    holds_depth = "depth" in name.lower() if encoding == "mono16" else encoding in METRES_PER_UNIT
    return holds_depth == (topic == "sparse_depth")
