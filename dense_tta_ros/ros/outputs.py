"""The topics of each task. An output with no subscriber is not computed."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image, PointCloud2

from dense_tta_ros.frame import DepthPrediction, Frame, LabelPrediction, Prediction
from dense_tta_ros.ros.base import output_prefix, overridable_qos
from dense_tta_ros.sensors.assembler import Capture
from dense_tta_ros.sensors.messages import cloud_message, header, image_message, serialize
from dense_tta_ros.sensors.previews import depth_preview, label_preview

LABEL_TYPES = {"image": Image, "uncertainty": Image, "color": Image}
DEPTH_TYPES = {"image": Image, "camera_info": CameraInfo, **LABEL_TYPES, "points": PointCloud2}
QUEUE_DEPTH = 2

Builders = dict[str, Callable[[], Any]]


class Outputs:
    def __init__(self, node: Node, task: str) -> None:
        self._node = node
        self._publishers: dict[str, Any] = {}
        try:
            for name, kind in (LABEL_TYPES if task == "segmentation" else DEPTH_TYPES).items():
                with overridable_qos() as options:
                    self._publishers[name] = node.create_publisher(
                        kind,
                        output_prefix(task) + name,
                        QUEUE_DEPTH,
                        qos_overriding_options=options,
                    )
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def publish(
        self, capture: Capture, frame: Frame, prediction: Prediction, max_error_m: float
    ) -> None:
        if isinstance(prediction, LabelPrediction):
            builders = _label_builders(frame, prediction)
        else:
            builders = _depth_builders(capture, frame, prediction, max_error_m)
        for name, publisher in self._publishers.items():
            if publisher.get_subscription_count():
                publisher.publish(builders[name]())


def _image(frame: Frame, pixels: np.ndarray) -> bytes:
    return serialize(image_message(pixels, header(frame.stamp_ns, frame.frame_id)))


def _label_builders(frame: Frame, prediction: LabelPrediction) -> Builders:
    return {
        "image": lambda: _image(frame, prediction.labels),
        "uncertainty": lambda: _image(frame, prediction.uncertainty),
        "color": lambda: _image(frame, label_preview(prediction.labels)),
    }


def _depth_builders(
    capture: Capture, frame: Frame, prediction: DepthPrediction, max_error_m: float
) -> Builders:
    depth_m = prediction.masked(prediction.depth_m)

    def camera_info() -> Any:
        info = copy.copy(capture.camera_info)
        info.header = capture.image.header
        return info

    def points() -> bytes:
        trusted_m = depth_m * ~(prediction.uncertainty_m > max_error_m) if max_error_m else depth_m
        colours = frame.image.reshape(-1, 3).take(np.flatnonzero(trusted_m > 0), axis=0)
        red, green, blue = colours.T.astype(np.uint32)
        packed = (red << 16 | green << 8 | blue).view(np.float32)
        head = header(frame.stamp_ns, frame.frame_id)
        return serialize(cloud_message(capture.camera.unproject(trusted_m), head, rgb=packed))

    return {
        "image": lambda: _image(frame, depth_m),
        "camera_info": camera_info,
        "uncertainty": lambda: _image(frame, prediction.masked(prediction.uncertainty_m)),
        "color": lambda: _image(frame, depth_preview(depth_m)),
        "points": points,
    }
