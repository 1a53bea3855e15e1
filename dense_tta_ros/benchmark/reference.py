"""Reference depth for recordings that have none: range data taken out of the stream."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dense_tta_ros.data.beams import cloud_beams, partial_cloud
from dense_tta_ros.data.frames import read_captures
from dense_tta_ros.data.source import Source
from dense_tta_ros.models.points import withheld_patches
from dense_tta_ros.sensors.assembler import Capture
from dense_tta_ros.sensors.filters import remove_see_through
from dense_tta_ros.sensors.messages import Message, header, image_message, stamp_ns
from dense_tta_ros.settings import SensorSettings

ONE_IN = 4


def with_reference(source: Source, settings: SensorSettings, every_image: bool = False) -> Source:
    """Return a source with ground truth: its own, or else every fourth beam or patch."""
    if source.has_truth or source.range_input == "none":
        return source

    def messages() -> Iterator[Message]:
        rng = np.random.default_rng(0)
        for time_ns, item in read_captures(source, settings, every_image):
            if isinstance(item, Message):
                yield item
                continue
            if item.ranges is not None:
                ranges, truth_m = _split(item, rng)
                yield Message("ground_truth", time_ns, image_message(truth_m, item.image.header))
                yield Message(source.range_input, time_ns, ranges)
            yield Message("camera_info", time_ns, item.camera_info)
            yield Message("image", time_ns, item.image)

    return replace(source, messages=messages, has_truth=True)


def _split(capture: Capture, rng: np.random.Generator) -> tuple[object, np.ndarray]:
    """Return the range message less its hidden points, and those that the camera can see."""
    frame = capture.decode()
    visible_m = remove_see_through(frame.sparse_depth_m, frame.focal_px)
    if capture.extrinsics is None:
        head = header(stamp_ns(capture.ranges), capture.ranges.header.frame_id)
        hidden = withheld_patches(frame.sparse_depth_m, 1 / ONE_IN, rng)
        return image_message(frame.sparse_depth_m * ~hidden, head), visible_m * hidden

    points_m, beam = cloud_beams(capture.ranges)
    hidden = beam % ONE_IN == ONE_IN // 2
    hidden_m = capture.project(points_m[hidden])
    truth_m = np.where(hidden_m == visible_m, hidden_m, np.float32(0))
    return partial_cloud(capture.ranges, points_m, beam, ~hidden), truth_m
