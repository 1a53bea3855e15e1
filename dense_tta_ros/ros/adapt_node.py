"""adapt_node: callbacks pair messages, and the engine's threads do the rest."""

import re
import time
from functools import partial
from typing import Any

from rclpy.qos import qos_profile_sensor_data

from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.engine.hardware import limit_cpu_use
from dense_tta_ros.engine.live import LiveEngine
from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.ros.base import LATCHED, SchemaNode, message_type, overridable_qos, topic_name
from dense_tta_ros.ros.outputs import Outputs
from dense_tta_ros.sensors.assembler import Assembler, Capture, UnplacedCloudError
from dense_tta_ros.sensors.late_ranges import LateRanges
from dense_tta_ros.settings import load_settings

THROTTLE_S = 5.0
MAX_KINDS_OF_ERROR = 100
SILENCE_CHECK_S = 4.0
SILENCE_REPEAT_S = 30.0


class AdaptNode(SchemaNode):
    def __init__(self) -> None:
        super().__init__("adapt_node")
        self._settings = settings = load_settings(self.given_parameters())
        self.declare_settings(settings)
        range_input = settings.range_input
        needs_tf = range_input == "points" and not settings.sensors.extrinsics
        if needs_tf and message_type("tf") is None:
            problem = "tf2_msgs is not installed, so TF cannot be read: set sensors.extrinsics"
            if settings.task == "completion":
                raise InputError(problem)
            self.get_logger().warning(f"not learning from LiDAR: {problem}")
            needs_tf, range_input = False, "none"
        limit_cpu_use(settings.cpu_use)
        engine = Engine(settings)
        self._outputs = Outputs(self, settings.task)
        self._assembler = Assembler(
            settings.sensors, self.resolve_topic_name("image"), settings.task
        )
        self._late, self._answered_before = LateRanges(), 0
        self._logged_at: dict[str, float] = {}

        inputs = ["image"] if settings.task == "segmentation" else ["image", "camera_info"]
        inputs += [] if range_input == "none" else [range_input]
        for topic in inputs:
            with overridable_qos() as options:
                self.create_subscription(
                    message_type(topic),
                    topic,
                    partial(self._receive, topic),
                    qos_profile_sensor_data,
                    qos_overriding_options=options,
                )
        for topic, qos in (("tf", 100), ("tf_static", LATCHED)) if needs_tf else ():
            self.create_subscription(
                message_type(topic), topic_name(topic), partial(self._receive, topic), qos
            )
        self.create_timer(SILENCE_CHECK_S, self._explain_silence)
        self._live = LiveEngine(
            engine, settings.learn_share, self._answer, self._report, self._to_learn
        )
        self.get_logger().info(
            f"{settings.method} on {engine.device} in {engine.precision}, listening to "
            + ", ".join(map(self.resolve_topic_name, inputs))
        )

    def close(self) -> None:
        self._live.close()
        self.get_logger().info(
            f"answered {self._live.answered} frames and learnt from {self._live.learned}"
        )

    def _receive(self, topic: str, message: Any) -> None:
        try:
            self._assembler.add(topic, message)
        except Exception as error:
            self._report("dropped a frame", error)
        while True:
            try:
                if not (capture := self._assembler.take()):
                    return
                if capture.ranges is None or self._settings.task == "completion":
                    self._live.submit(capture)
                else:
                    self._late.put(capture)
            except UnplacedCloudError as error:
                self._report("not learning from LiDAR", error)
            except Exception as error:
                self._report("dropped a frame", error)

    def _answer(self, capture: Capture, frame: Frame, prediction: Prediction) -> None:
        self._outputs.publish(capture, frame, prediction)
        if capture.ranges is not None:
            self._check_view(capture, frame, "the depth is all NaN")

    def _to_learn(self, frame: Frame) -> Frame | None:
        """While a LiDAR teaches depth, only the frames that it pairs with are learnt from."""
        if not (capture := self._late.take(frame.stamp_ns)):
            return None if self._late.flowing else frame
        paired = capture.decode()
        self._check_view(capture, paired, "it teaches nothing")
        return paired

    def _check_view(self, capture: Capture, frame: Frame, result: str) -> None:
        if not frame.sparse_depth_m.any():
            self._log_error(
                f"no point from frame {capture.ranges.header.frame_id!r} falls in the view of "
                f"{frame.frame_id!r}, so {result}: check the transform, and that "
                "the image's frame is optical (z forward)"
            )

    def _report(self, consequence: str, error: Exception) -> None:
        self._log_error(f"{consequence}: {error if isinstance(error, InputError) else repr(error)}")

    def _explain_silence(self) -> None:
        reason = self._assembler.explain_silence(self._settings.range_input)
        teaching_only = (
            self._settings.task == "depth" and self._live.answered > self._answered_before
        )
        self._answered_before = self._live.answered
        if reason and self._due(reason, SILENCE_REPEAT_S):
            result = "not learning from LiDAR" if teaching_only else "no output"
            self.get_logger().warning(f"{result}: {reason}")

    def _log_error(self, text: str) -> None:
        if self._due(text, THROTTLE_S):
            self.get_logger().error(text)

    def _due(self, text: str, period_s: float) -> bool:
        """Throttle each kind of message by itself, so that one fault cannot hide another."""
        kind, now = re.sub(r"'[^']*'|[-+\d.]+", "", text), time.monotonic()
        if now - self._logged_at.get(kind, -period_s) < period_s:
            return False
        if len(self._logged_at) >= MAX_KINDS_OF_ERROR:
            self._logged_at.clear()
        self._logged_at[kind] = now
        return True
