"""Messages in, frames out: the one path shared by the node, bags and data sets."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame
from dense_tta_ros.sensors.camera import Camera, decode_camera, nominal_camera, without_baseline
from dense_tta_ros.sensors.clouds import decode_cloud
from dense_tta_ros.sensors.images import decode_colour, decode_depth, image_shape
from dense_tta_ros.sensors.limits import check_cloud_size
from dense_tta_ros.sensors.messages import stamp_ns
from dense_tta_ros.sensors.pairing import Pairer
from dense_tta_ros.sensors.projection import transform_points
from dense_tta_ros.sensors.topics import is_rectified
from dense_tta_ros.sensors.transforms import TransformTree, pose_matrix
from dense_tta_ros.settings import SensorSettings
from dense_tta_ros.tasks import COMPLETION, Task

FEW_POINTS, FEW_SHARE = 200, 0.005  # in view: under both, a cloud is misplaced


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
    made_s: float = field(default_factory=time.monotonic)

    @property
    def stamp_ns(self) -> int:
        return stamp_ns(self.image)

    @property
    def skew_s(self) -> float:
        """How far the image's stamp is ahead of the range data's."""
        return (stamp_ns(self.image) - stamp_ns(self.ranges)) / 1e9

    def decode(self) -> Frame:
        return self._frame

    @cached_property
    def _frame(self) -> Frame:
        image = decode_colour(self.image)
        if self.ranges is None:
            sparse_m = np.zeros(self.camera.shape, np.float32)
        elif self.extrinsics is not None:
            sparse_m = self.project(decode_cloud(self.ranges)[0])
        elif (shape := image_shape(self.ranges)) == self.camera.shape:
            sparse_m = decode_depth(self.ranges)
        else:
            raise InputError(
                f"sparse_depth is {shape[1]}x{shape[0]} but the image is "
                f"{image.shape[1]}x{len(image)}: it must be registered to the image"
            )
        return Frame(
            image,
            sparse_m,
            self.camera.intrinsics,
            stamp_ns(self.image),
            self.image.header.frame_id,
        )

    def view_problem(self, frame: Frame) -> str:
        """Say so if next to none of the range data lands on the decoded frame."""
        if (
            self.ranges is None
            or (seen := np.count_nonzero(frame.sparse_depth_m > 0)) >= FEW_POINTS
        ):
            return ""
        if self.extrinsics is None:
            return "" if seen else "sparse_depth holds no depth"
        if not (total := self.ranges.width * self.ranges.height):
            return "the cloud has no points"
        if seen > FEW_SHARE * total:
            return ""
        return (
            f"few points ({seen} of {total}) from frame {self.ranges.header.frame_id!r} fall in "
            f"the view of {frame.frame_id!r}: check the transform, and that the image's frame is "
            "optical (z forward)"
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
        self, settings: SensorSettings, image_topic: str = "image", task: Task = COMPLETION
    ) -> None:
        self.settings, self._image_topic = settings, image_topic
        self._needs_ranges, self._needs_info = task.needs_ranges, task.gives_depth
        self._pairer, self._transforms = Pairer(0), TransformTree()
        self._camera_info: Any = None
        self._pairs: list[tuple[Any, Any]] = []

    def add(self, topic: str, message: Any) -> None:
        """A message past the limits raises `InputError`, and is not kept."""
        self._pairer.max_skew_ns = round(self.settings.max_skew_s * 1e9)
        if topic == "camera_info":
            self._camera_info = message
        elif topic in ("tf", "tf_static"):
            self._transforms.add(message, static=topic == "tf_static")
        elif topic == "image":
            image_shape(message)
            if not self._needs_ranges:
                self._pairs.append((message, None))
            if self._needs_info:
                self._pairs += self._pairer.add(0, stamp_ns(message), message)
        elif topic in ("points", "sparse_depth"):
            if topic == "points":
                check_cloud_size(message.width * message.height)
            else:
                image_shape(message)
            offset_ns = round(self.settings.range_offset_s * 1e9)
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
        return self.capture(*self._pairs.pop(0))

    def drain(self, on_error: Callable[[Exception], None]) -> Iterator[Capture]:
        """Yield every complete capture, and hand on the cause of each that is dropped."""
        while True:
            try:
                capture = self.take()
            except Exception as error:
                on_error(error)
                continue
            if capture is None:
                return
            yield capture

    def capture(self, image: Any, ranges: Any) -> Capture:
        """Place an image and its range data, by what has been added so far."""
        info, shape = self._camera_info, image_shape(image)
        camera = nominal_camera(shape) if info is None else self._camera(info, shape)
        # By ROS's convention both cameras of a stereo pair stamp the left one's frame, and P holds
        # the baseline. Many drivers stamp each one's own, and then TF holds it as well.
        if camera.shift_m.any() and self._transforms.has_frame_at(
            image.header.frame_id, camera.shift_m
        ):
            info = without_baseline(info)
            camera = self._camera(info, shape)
        extrinsics = self._extrinsics(image, ranges) if hasattr(ranges, "fields") else None
        return Capture(image, info, ranges, camera, extrinsics)

    def _camera(self, info: Any, shape: tuple[int, int]) -> Camera:
        geometry = self.settings.image_geometry
        rectified = geometry == "rectified" or (
            geometry == "auto" and is_rectified(self._image_topic)
        )
        return decode_camera(info, shape, rectified)

    def _extrinsics(self, image: Any, cloud: Any) -> np.ndarray:
        if pose := self.settings.extrinsics.split():
            return pose_matrix([*map(float, pose)])
        try:
            return self._transforms.lookup(
                image.header.frame_id, cloud.header.frame_id, stamp_ns(image)
            )
        except InputError as error:
            if self._needs_ranges:
                raise
            raise UnplacedCloudError(str(error)) from None

    @property
    def offset_s(self) -> float | None:
        """How far the latest image's stamp is ahead of that of the latest range data."""
        if len(latest_ns := self._pairer.latest_ns) < 2:
            return None
        return (latest_ns[0] - latest_ns[1]) / 1e9 + self.settings.range_offset_s

    def missing(self, heard: Collection[str], range_topic: str) -> list[str]:
        """Return the topics that a capture needs beyond those `heard`."""
        needed = {"image": True, "camera_info": self._lacks_info(), range_topic: self._needs_ranges}
        return [topic for topic in needed if needed[topic] and topic not in heard]

    def explain_skew(self, range_topic: str) -> str:
        """Say why streams that both arrive do not pair."""
        unstamped = 0 in self._pairer.latest_ns
        return (
            f"no image and {range_topic} are stamped within {self.settings.max_skew_s} s of each "
            f"other: the latest image is {self.offset_s or 0:+.3f} s from the latest {range_topic} "
            + (
                "(one has stamps of 0: have its driver set them)"
                if unstamped
                else "(see sensors.range_offset_s)"
            )
        )


def joined(messages: Mapping[str, Any], settings: SensorSettings) -> Capture:
    """Return the capture of one frame's messages, by topic. They need no pairing."""
    assembler = Assembler(settings)
    assembler.add("camera_info", messages.get("camera_info"))
    return assembler.capture(
        messages["image"], messages.get("points") or messages.get("sparse_depth")
    )
