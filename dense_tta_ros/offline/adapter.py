"""The Python interface: arrays in, answers out."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Prediction
from dense_tta_ros.sensors.assembler import joined
from dense_tta_ros.sensors.messages import camera_info_message, cloud_message, header, image_message
from dense_tta_ros.settings import load_settings


class Adapter:
    """Answers each frame, and then learns from it. `settings` go by their dotted keys.

    Attributes:
        engine: has `save`, `restore`, `reset` and the flag `frozen`.
    """

    def __init__(self, task: str = "completion", settings: Mapping[str, Any] | None = None) -> None:
        self.engine = Engine(load_settings({**(settings or {}), "task": task}))

    def __call__(
        self,
        image: ArrayLike,
        intrinsics: ArrayLike | None = None,
        sparse_depth_m: ArrayLike | None = None,
        points_m: ArrayLike | None = None,
    ) -> Prediction:
        """Take (H, W, 3) uint8 RGB, its 3x3 pinhole matrix, and either kind of range data.

        `sparse_depth_m` is (H, W), with 0 or NaN for none. `points_m` is (N, 3), in the camera's
        optical frame unless `sensors.extrinsics` is set.
        """
        settings = self.engine.settings
        messages = _messages(image, intrinsics, sparse_depth_m, points_m)
        if settings.spec.gives_depth and intrinsics is None:
            raise InputError(f"{settings.task} needs intrinsics")
        if settings.spec.needs_ranges and sparse_depth_m is None and points_m is None:
            raise InputError(f"{settings.task} needs sparse_depth_m or points_m")
        capture = joined(messages, settings.sensors)
        frame = capture.decode()
        if problem := capture.view_problem(frame):
            warnings.warn(problem, stacklevel=2)
        return self.engine.step(frame)


def _messages(image: Any, intrinsics: Any, sparse_depth_m: Any, points_m: Any) -> dict[str, Any]:
    """As messages, arrays get the checks and the projection that a robot's data does."""
    head, image = header(0, "camera"), np.asarray(image)
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise InputError(f"the image must be (H, W, 3) uint8 RGB, not {image.shape} {image.dtype}")
    if sparse_depth_m is not None and points_m is not None:
        raise InputError("give sparse_depth_m or points_m, not both")
    messages = {"image": image_message(image, head)}
    if intrinsics is not None:
        matrix = _floats("intrinsics", np.asarray(intrinsics, float), (3, 3))
        messages["camera_info"] = camera_info_message(matrix, image.shape, head)
    if sparse_depth_m is not None:
        depth_m = _floats("sparse_depth_m", np.asarray(sparse_depth_m), image.shape[:2])
        messages["sparse_depth"] = image_message(depth_m.astype(np.float32), head)
    if points_m is not None:
        points_m = np.asarray(points_m)
        messages["points"] = cloud_message(
            _floats("points_m", points_m, (*points_m.shape[:1], 3)), head
        )
    return messages


def _floats(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Whole numbers are refused: they would be millimetres, or 256ths of a metre."""
    if values.shape != shape or values.dtype.kind != "f":
        raise InputError(f"{name} must be {shape} floats, not {values.shape} {values.dtype}")
    return values
