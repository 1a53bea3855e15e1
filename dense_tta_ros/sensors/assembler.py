"""Messages in, frames out: the one path shared by the node, bags and data sets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame
from dense_tta_ros.sensors.camera import Camera, decode_camera, is_rectified, nominal_camera
from dense_tta_ros.sensors.clouds import decode_cloud
from dense_tta_ros.sensors.images import decode_colour, decode_depth
from dense_tta_ros.sensors.messages import stamp_ns
from dense_tta_ros.sensors.pairing import Pairer
from dense_tta_ros.sensors.projection import transform_points
from dense_tta_ros.sensors.transforms import TransformTree, pose_matrix
from dense_tta_ros.settings import SensorSettings

PAIR = "a pair"  # noted among the topics seen


class UnplacedCloudError(InputError):
    """A cloud has no transform, for a task that can answer without it."""


@dataclass(frozen=True)
class Capture:
    """The undecoded messages of one frame.

    Attributes:
        camera_info: None if the task does without.
        ranges: a cloud, a depth image, or None.
        extrinsics: the 4x4 matrix from a cloud's frame to the image's; None for a depth image.
    """

    image: Any
    camera_info: Any
    ranges: Any
    camera: Camera
    extrinsics: np.ndarray | None

    def decode(self) -> Frame:
        image = decode_colour(self.image)
        if self.ranges is None:
            sparse_m = np.zeros(self.camera.shape, np.float32)
        elif self.extrinsics is not None:
            sparse_m = self.project(decode_cloud(self.ranges)[0])
        elif (self.ranges.height, self.ranges.width) == self.camera.shape:
            sparse_m = decode_depth(self.ranges)
        else:
            raise InputError(
                f"sparse_depth is {self.ranges.width}x{self.ranges.height} but the image is "
                f"{self.image.width}x{self.image.height}: it must be registered to the image"
            )
        return Frame(
            image,
            sparse_m,
            self.camera.intrinsics,
            stamp_ns(self.image),
            self.image.header.frame_id,
        )

    def project(self, points_m: np.ndarray) -> np.ndarray:
        """Draw (N, 3) points of the cloud's frame as a depth image."""
        assert self.extrinsics is not None
        return self.camera.project(transform_points(self.extrinsics, points_m))


class Assembler:
    """Pairs messages. Nothing is decoded here, so it is cheap enough for a ROS callback.

    Completion needs range data and camera_info, depth needs camera_info, and segmentation neither.
    For those two, each image is a capture at once, and a second one if range data pairs with it.
    """

    def __init__(
        self, settings: SensorSettings, image_topic: str = "image", task: str = "completion"
    ) -> None:
        self._settings = settings
        self._needs_ranges, self._needs_info = task == "completion", task != "segmentation"
        geometry = settings.image_geometry
        self._rectified = geometry == "rectified" or (
            geometry == "auto" and is_rectified(image_topic)
        )
        pose = [float(word) for word in settings.extrinsics.split()]
        self._extrinsics = pose_matrix(pose) if pose else None
        self._pairer = Pairer(round(settings.max_skew_s * 1e9))
        self._transforms = TransformTree()
        self._camera_info: Any = None
        self._pairs: list[tuple[Any, Any]] = []
        self._seen: set[str] = set()

    def add(self, topic: str, message: Any) -> None:
        self._seen.add(topic)
        if topic == "camera_info":
            self._camera_info = message
        elif topic in ("tf", "tf_static"):
            self._transforms.add(message, static=topic == "tf_static")
        elif topic == "image":
            self._pairs += [] if self._needs_ranges else [(message, None)]
            self._pairs += self._pairer.add(0, stamp_ns(message), message)
        elif topic in ("points", "sparse_depth"):
            offset_ns = round(self._settings.range_offset_s * 1e9)
            self._pairs += self._pairer.add(1, stamp_ns(message) + offset_ns, message)
        if self._lacks_info():
            del self._pairs[:-1]

    def _lacks_info(self) -> bool:
        return self._needs_info and self._camera_info is None

    def flush(self) -> None:
        self._pairs += self._pairer.flush()

    def take(self) -> Capture | None:
        """Return the oldest complete capture. One that raises `InputError` is dropped."""
        if not self._pairs or self._lacks_info():
            return None
        image, ranges = self._pairs.pop(0)
        if ranges is not None:
            self._seen.add(PAIR)
        shape = (image.height, image.width)
        if self._camera_info is None:
            camera = nominal_camera(shape)
        else:
            camera = decode_camera(self._camera_info, shape, self._rectified)
        extrinsics = self._extrinsics if hasattr(ranges, "fields") else None
        if hasattr(ranges, "fields") and extrinsics is None:
            try:
                extrinsics = self._transforms.lookup(
                    image.header.frame_id, ranges.header.frame_id, stamp_ns(image)
                )
            except InputError as error:
                if self._needs_ranges:
                    raise
                raise UnplacedCloudError(str(error)) from None
        return Capture(image, self._camera_info, ranges, camera, extrinsics)

    def explain_silence(self, range_topic: str) -> str | None:
        """Say why nothing has been paired since the last call, or None if nothing is amiss."""
        seen, self._seen = self._seen, set()
        if PAIR in seen:
            return None
        if self._camera_info is not None:
            seen.add("camera_info")
        needed = {"image": True, "camera_info": self._needs_info, range_topic: self._needs_ranges}
        if missing := [topic for topic in needed if needed[topic] and topic not in seen]:
            return f"nothing is arriving on {', '.join(missing)}"
        if range_topic not in seen:
            return None
        offset_s = (self._pairer.offset_ns or 0) / 1e9
        return (
            f"no image and {range_topic} are stamped within {self._settings.max_skew_s} s of each "
            f"other: the latest image is {offset_s:+.3f} s from the latest {range_topic} "
            "(see sensors.range_offset_s)"
        )
