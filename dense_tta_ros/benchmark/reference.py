"""Reference depth for recordings that have none: range data taken out of the stream."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dense_tta_ros.data.readers import read_captures
from dense_tta_ros.data.source import Source
from dense_tta_ros.methods.withhold import withheld_patches
from dense_tta_ros.sensors.assembler import Capture
from dense_tta_ros.sensors.clouds import decode_cloud, read_field
from dense_tta_ros.sensors.messages import Message, cloud_message, header, image_message, stamp_ns
from dense_tta_ros.sensors.see_through import remove_see_through
from dense_tta_ros.settings import SensorSettings

ONE_IN = 4
BAND_RAD = np.deg2rad(0.4)  # stands in for a beam in clouds with no `ring` field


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
    head = header(stamp_ns(capture.ranges), capture.ranges.header.frame_id)
    if capture.extrinsics is None:
        hidden = withheld_patches(frame.sparse_depth_m, 1 / ONE_IN, rng)
        return image_message(frame.sparse_depth_m * ~hidden, head), visible_m * hidden

    points_m, indices = decode_cloud(capture.ranges)
    if any(field.name == "ring" for field in capture.ranges.fields):
        beam = read_field(capture.ranges, "ring")[indices]
    else:
        beam = np.floor(np.arctan2(points_m[:, 2], np.hypot(*points_m.T[:2])) / BAND_RAD)
    hidden = beam % ONE_IN == ONE_IN // 2
    hidden_m = capture.project(points_m[hidden])
    return cloud_message(points_m[~hidden], head), np.where(
        hidden_m == visible_m, hidden_m, np.float32(0)
    )
