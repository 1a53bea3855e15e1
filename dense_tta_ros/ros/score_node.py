"""score_node: error, latency and share of frames answered, as a subscriber sees them."""

import json
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from dense_tta_ros.benchmark import DEPTH_RANGE_M
from dense_tta_ros.benchmark.animation import Animation
from dense_tta_ros.benchmark.metrics import Scoreboard, check_depth_range, depth_errors, in_range
from dense_tta_ros.errors import InputError
from dense_tta_ros.ros.base import OUTPUT_PREFIX, SchemaNode, message_type
from dense_tta_ros.sensors.images import decode_colour, decode_depth, read_pixels
from dense_tta_ros.sensors.messages import stamp_ns
from dense_tta_ros.settings import Group, validated

SCORES_VERSION = 1
QUEUE_DEPTH = 10
PENDING_FRAMES = 20
CONNECT_CHECK_S = 0.1


class ScoreSettings(Group):
    out: str = Field(default="scores.json", description="Written when the node stops.")
    animation: str = Field(default="", description="A .webp file to write as well. Empty: none.")
    segment: str = Field(
        default="stream", description="Names the frames until the topic `segment` does."
    )
    min_depth_m: float = Field(
        default=DEPTH_RANGE_M[0], description="The nearest reference depth that is scored."
    )
    max_depth_m: float = Field(default=DEPTH_RANGE_M[1], description="The farthest.")


class ScoreNode(SchemaNode):
    def __init__(self) -> None:
        super().__init__("score_node")
        self._settings = settings = validated(ScoreSettings, self.given_parameters())
        self.declare_settings(settings)
        self._range_m = check_depth_range(settings.min_depth_m, settings.max_depth_m)
        for name in (settings.out, settings.animation):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
        self._board, self._animation = Scoreboard(), Animation()
        self._segment = settings.segment
        self._pending: dict[int, dict[str, Any]] = {}
        self._latencies_ms: list[float] = []
        self._frames = 0

        images = {
            "depth": f"{OUTPUT_PREFIX}image",
            "uncertainty": f"{OUTPUT_PREFIX}uncertainty",
            "truth": "ground_truth",
        }
        if settings.animation:
            images["image"] = "image"
        for part, topic in images.items():
            self.create_subscription(
                message_type("image"), topic, partial(self._collect, part), QUEUE_DEPTH
            )
        self.create_subscription(message_type("segment"), "segment", self._rename, QUEUE_DEPTH)
        self._connecting = self.create_timer(CONNECT_CHECK_S, self._connect)

    def _connect(self) -> None:
        """Subscribe to camera_info, which lets a replay start, once the answers can be heard."""
        if self.count_publishers(self.resolve_topic_name(f"{OUTPUT_PREFIX}uncertainty")):
            self._connecting.cancel()
            # It is small and is sent just before its image, so it marks when a frame starts.
            self.create_subscription(
                message_type("camera_info"), "camera_info", self._start_frame, QUEUE_DEPTH
            )

    def close(self) -> None:
        if not self._frames:
            self.get_logger().warning("saw no frame, so nothing is written")
            return
        for stamp in list(self._pending):
            self._score(self._pending.pop(stamp))
        scores = {"version": SCORES_VERSION, **self._board.summary()}
        scores["mean"]["answered"] = len(self._latencies_ms) / self._frames
        if self._latencies_ms:
            scores["mean"]["median_latency_ms"] = float(np.median(self._latencies_ms))
        Path(self._settings.out).write_text(json.dumps(scores, indent=2) + "\n", "utf-8")
        if self._settings.animation:
            self._animation.save(Path(self._settings.animation))

    def _rename(self, message: Any) -> None:
        self._segment = message.data

    def _start_frame(self, message: Any) -> None:
        self._frames += 1
        self._parts(message)["start_s"] = time.monotonic()

    def _collect(self, part: str, message: Any) -> None:
        parts = self._parts(message)
        parts[part] = message
        if part == "depth":
            parts["answer_s"] = time.monotonic()
        if part == "uncertainty" and parts.keys() >= {"start_s", "depth"}:
            self._score(self._pending.pop(stamp_ns(message)))

    def _parts(self, message: Any) -> dict[str, Any]:
        if len(self._pending) > PENDING_FRAMES:
            self._score(self._pending.pop(next(iter(self._pending))))
        return self._pending.setdefault(stamp_ns(message), {"segment": self._segment})

    def _score(self, parts: dict[str, Any]) -> None:
        if not parts.keys() >= {"start_s", "depth", "uncertainty"}:
            return
        self._latencies_ms.append(1000 * (parts["answer_s"] - parts["start_s"]))
        try:
            depth_m, uncertainty_m = (read_pixels(parts[name]) for name in ("depth", "uncertainty"))
            if "image" in parts:
                self._animation.add(
                    parts["segment"], decode_colour(parts["image"]), depth_m, uncertainty_m
                )
            if "truth" in parts:
                self._board.add(
                    1,
                    parts["segment"],
                    self._errors(depth_m, uncertainty_m, decode_depth(parts["truth"])),
                )
        except InputError as error:
            self.get_logger().error(f"did not score a frame: {error}", throttle_duration_sec=5.0)

    def _errors(
        self, depth_m: np.ndarray, uncertainty_m: np.ndarray, truth_m: np.ndarray
    ) -> dict[str, float]:
        if truth_m.shape != depth_m.shape:
            raise InputError(
                f"ground_truth has shape {truth_m.shape} and the depth {depth_m.shape}"
            )
        published_m = truth_m * (depth_m > 0)
        figures = depth_errors(depth_m, uncertainty_m, published_m, self._range_m)
        if references := np.count_nonzero(in_range(truth_m, self._range_m)):
            figures["published"] = (
                np.count_nonzero(in_range(published_m, self._range_m)) / references
            )
        return figures
