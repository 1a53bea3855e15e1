"""From a path to a source, and from a source to frames."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dense_tta_ros.data.bag import is_bag, open_bag
from dense_tta_ros.data.folder import is_plain_folder, open_plain_folder
from dense_tta_ros.data.kitti import is_kitti_drive, open_kitti_drive
from dense_tta_ros.data.simulation.drive import simulated_drive
from dense_tta_ros.data.source import Source
from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Sample
from dense_tta_ros.sensors.assembler import Assembler, Capture
from dense_tta_ros.sensors.images import decode_depth
from dense_tta_ros.sensors.messages import Message, stamp_ns
from dense_tta_ros.sensors.pairing import QUEUE_LENGTH
from dense_tta_ros.settings import SensorSettings

SIMULATED = "simulated"
TRUTH_DELAY_FRAMES = 10
EXPECTED = (
    "a rosbag2, a KITTI raw drive (image_02/, velodyne_points/) "
    "or a plain folder (image/, sparse_depth/, K.txt)"
)


def open_source(path: Path, topics: Mapping[str, str] | None = None) -> Source:
    """Open one recording. The name `simulated` stands for the built-in drive."""
    if not path.exists():
        if str(path) == SIMULATED:
            return simulated_drive()
        raise InputError(f"{path} does not exist")
    if is_bag(path):
        return open_bag(path, topics or {})
    if is_kitti_drive(path):
        return open_kitti_drive(path)
    if is_plain_folder(path):
        return open_plain_folder(path)
    inside = ", ".join(map(str, find_recordings(path)[:5]))
    raise InputError(f"{path} is not {EXPECTED}" + (f"; inside it are {inside}" if inside else ""))


def find_recordings(root: Path) -> list[Path]:
    """List the recordings at `root` or up to two levels below it."""
    folders = [root, *sorted(root.glob("*/")), *sorted(root.glob("*/*/"))]
    found = [
        path for path in folders if is_bag(path) or is_kitti_drive(path) or is_plain_folder(path)
    ]
    return [path for path in found if path.parent not in found]


def read_captures(
    source: Source, settings: SensorSettings
) -> Iterator[tuple[int, Capture | Message]]:
    """Stream a source, timed, with its images, camera_info and range data joined in captures."""
    assembler = Assembler(settings)
    captured, error, time_ns = False, None, 0

    def ready() -> Iterator[tuple[int, Capture]]:
        nonlocal captured, error
        try:
            while capture := assembler.take():
                captured = True
                yield time_ns, capture
        except InputError as problem:
            # A recording can start before its TF does. Past that point nothing is skipped.
            if captured:
                raise
            error = problem

    for message in source.messages():
        time_ns = message.time_ns
        assembler.add(message.topic, message.content)
        if message.topic not in ("image", "camera_info", source.range_input):
            yield time_ns, message
        yield from ready()
    assembler.flush()
    yield from ready()
    if not captured:
        raise error or InputError(
            f"{source.name} has no frames: {assembler.explain_silence(source.range_input)}"
        )


def read_samples(source: Source, settings: SensorSettings) -> Iterator[Sample]:
    truths: dict[int, Any] = {}
    waiting: deque[Sample] = deque()  # for ground truth that was recorded after its image

    def with_truth(sample: Sample) -> Sample:
        truth = truths.pop(sample.frame.stamp_ns, None)
        if truth is None:
            return sample
        if (truth.height, truth.width) != sample.frame.image.shape[:2]:
            raise InputError(f"ground_truth is {truth.width}x{truth.height}, unlike the image")
        return replace(sample, truth_m=decode_depth(truth))

    segment, patience = source.name, TRUTH_DELAY_FRAMES * source.has_truth
    for _, item in read_captures(source, settings):
        if isinstance(item, Capture):
            waiting.append(Sample(item.decode(), segment=segment))
        elif item.topic == "segment":
            segment = item.content.data
        elif item.topic == "ground_truth":
            truths[stamp_ns(item.content)] = item.content
            if len(truths) > QUEUE_LENGTH:
                del truths[next(iter(truths))]
        while waiting and (len(waiting) > patience or waiting[0].frame.stamp_ns in truths):
            yield with_truth(waiting.popleft())
    yield from map(with_truth, waiting)
