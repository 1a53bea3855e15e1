"""Reading rosbag2 and ROS 1 bags."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import apsw
import numpy as np
from pydantic import BaseModel, Field
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader, AnyReaderError
from rosbags.interfaces import (
    TopicInfo,
)
from rosbags.rosbag2.reader import zstd

from dense_tta_ros.data.source import RangeInput, Source
from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.images import METRES_PER_UNIT, unpack
from dense_tta_ros.sensors.messages import (
    IMAGE_TOPICS,
    TOPICS,
    TYPESTORE,
    Message,
    types_of,
)
from dense_tta_ros.sensors.topics import base_topic, camera_info_beside, is_output, is_rectified

RANGE_TOPICS: tuple[RangeInput, ...] = ("points", "sparse_depth")
READER_ERRORS = (rosbag1.ReaderError, rosbag2.ReaderError)
SQLITE_ERRORS = (apsw.Error, sqlite3.Error)  # rosbags uses either, by its release
NOTES_KEY, PART = "dense_tta", "part"


class Notes(BaseModel):
    """What messages cannot say, kept in the custom data of a bag's metadata.yaml.

    Attributes:
        labels: how they are numbered.
        weather: the simulated kinds that are in the frames.
        parts: by name, the start and end in nanoseconds of each segment, and its frames.
    """

    version: Literal[1] = 1
    labels: str = ""
    weather: list[str] = Field(default_factory=list)
    parts: dict[str, tuple[int, int, int]] = Field(default_factory=dict)


def is_bag(path: Path) -> bool:
    return (path / "metadata.yaml").is_file() or path.suffix in (".mcap", ".db3", ".bag")


def open_bag(path: Path, chosen: Mapping[str, str]) -> Source:
    """Open a bag. `chosen` names the bag's topic for any input that it has several of.

    Its key `part` picks one segment of a converted sequence.
    """
    chosen, start_ns, stop_ns = dict(chosen), None, None
    with bag_reader(path) as reader:
        notes, part = read_notes(reader, path), chosen.pop(PART, "")
        names = _find_topics(reader, chosen)
        held: list[RangeInput] = [topic for topic in RANGE_TOPICS if topic in names]
        frames = min(reader.topics[names[topic]].msgcount for topic in ("image", *held))
    if part:
        if part not in notes.parts:
            raise InputError(f"{path} has no part {part!r}: it has {list(notes.parts) or 'none'}")
        start_ns, stop_ns, frames = notes.parts[part]
    topics = {name: topic for topic, name in names.items()}

    def messages() -> Iterator[Message]:
        with bag_reader(path) as reader:
            wanted = [connection for connection in reader.connections if connection.topic in topics]
            for connection, time_ns, raw in reader.messages(wanted, start_ns, stop_ns):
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
        label_scheme=notes.labels if names.get("labels") == "/labels" else "",
        weather=tuple(notes.weather),
        origin=lambda: sorted(path.glob("[!.]*")) if path.is_dir() else [path],
    )


@contextmanager
def bag_reader(path: Path) -> Iterator[AnyReader]:
    try:
        with AnyReader([path], default_typestore=TYPESTORE) as reader:
            yield reader
    except (AnyReaderError, *READER_ERRORS, *SQLITE_ERRORS, zstd.ZstdError, EOFError) as error:
        raise InputError(f"{path} is not a readable bag: {error}") from None


def read_notes(reader: AnyReader, path: Path) -> Notes:
    bag: Any = reader.readers[0]
    custom = bag.storage.metadata.custom if reader.is2 else None
    try:
        return Notes.model_validate_json(dict(custom or {}).get(NOTES_KEY, "{}"))
    except (TypeError, ValueError):
        raise InputError(f"{path} was converted by another version: convert it again") from None


def _find_topics(reader: AnyReader, chosen: Mapping[str, str]) -> dict[str, str]:
    """Map our topics to the bag's: by choice, else by name, else as the only one that fits."""
    held = {name: info for name, info in reader.topics.items() if info.msgcount}
    listing = ", ".join(f"{name} ({info.msgtype})" for name, info in held.items()) or "nothing"
    names = {
        topic: f"/{topic}"
        for topic in TOPICS
        if f"/{topic}" in held and held[f"/{topic}"].msgtype in types_of(topic)
    }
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
            if name not in names.values() and not is_output(name)
            if _fits(reader, name, info, topic)
            if name == base_topic(name) or base_topic(name) not in held
        ]
        if topic == "camera_info":
            beside_image = camera_info_beside(names["image"])
            fitting = [beside_image] if beside_image in fitting else fitting
        if len(fitting) > 1:
            raise InputError(
                f"choose one of {', '.join(fitting)} with --topic {topic}=NAME, "
                f"or topics:={topic}=NAME in a launch command"
            )
        if fitting:
            names[topic] = fitting[0]
        elif topic == "image":
            raise InputError(f"the bag has no topic for image; it holds {listing}")
    if "camera_info" not in names:  # range data cannot be placed, but the images can be segmented
        return {topic: name for topic, name in names.items() if topic not in RANGE_TOPICS}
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
