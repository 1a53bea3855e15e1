"""The depth topics. An output with no subscriber is not computed."""

import copy
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image, PointCloud2

from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.ros.base import OUTPUT_PREFIX, overridable_qos
from dense_tta_ros.sensors.assembler import Capture
from dense_tta_ros.sensors.messages import cloud_message, header, image_message, serialize
from dense_tta_ros.sensors.previews import depth_preview

TYPES = {
    "image": Image,
    "camera_info": CameraInfo,
    "uncertainty": Image,
    "color": Image,
    "points": PointCloud2,
}
QUEUE_DEPTH = 2


class DepthOutputs:
    def __init__(self, node: Node) -> None:
        with overridable_qos() as options:
            self._publishers = {
                name: node.create_publisher(
                    kind, OUTPUT_PREFIX + name, QUEUE_DEPTH, qos_overriding_options=options
                )
                for name, kind in TYPES.items()
            }

    def publish(self, capture: Capture, frame: Frame, prediction: Prediction) -> None:
        head = header(frame.stamp_ns, frame.frame_id)
        depth_m = prediction.masked(prediction.depth_m)

        def camera_info() -> Any:
            info = copy.copy(capture.camera_info)
            info.header = capture.image.header
            return info

        def points() -> bytes:
            colours = frame.image.reshape(-1, 3).take(np.flatnonzero(depth_m > 0), axis=0)
            red, green, blue = colours.T.astype(np.uint32)
            packed = (red << 16 | green << 8 | blue).view(np.float32)
            return serialize(cloud_message(capture.camera.unproject(depth_m), head, rgb=packed))

        builders = {
            "image": lambda: serialize(image_message(depth_m, head)),
            "camera_info": camera_info,
            "uncertainty": lambda: serialize(
                image_message(prediction.masked(prediction.uncertainty_m), head)
            ),
            "color": lambda: serialize(image_message(depth_preview(depth_m), head)),
            "points": points,
        }
        for name, publisher in self._publishers.items():
            if publisher.get_subscription_count():
                publisher.publish(builders[name]())
