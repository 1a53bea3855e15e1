"""score_node: error, latency and share of frames answered, as a subscriber sees them."""

import json
import math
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
from dense_tta_ros.labels import label_scheme
from dense_tta_ros.ros.base import SchemaNode, message_type, output_prefix
from dense_tta_ros.ros.plan import parse_tasks
from dense_tta_ros.sensors.images import decode_colour, decode_depth, decode_labels, read_pixels
from dense_tta_ros.sensors.messages import stamp_ns
from dense_tta_ros.settings.group import Group, validated

SCORES_VERSION = 1
QUEUE_DEPTH = 10
CONNECT_CHECK_S = 0.1


class ScoreSettings(Group):
    tasks: str = Field(
        default="completion", description="Whose outputs to score, with commas between."
    )
    labels: str = Field(default="trainids", description="How the topic `labels` is numbered.")
    patience_frames: int = Field(
        default=100, ge=1, le=100_000, description="An answer this many frames late counts as none."
    )
    out: str = Field(default="scores.json", description="Written when the node stops.")
    animation: str = Field(default="", description="A .webp file to write as well. Empty: none.")
    segment: str = Field(
        default="stream", description="Names the frames until the topic `segment` does."
    )
    min_depth_m: float = Field(
        default=DEPTH_RANGE_M[0], description="The nearest reference depth that is scored."
    )
    max_depth_m: float = Field(default=DEPTH_RANGE_M[1], description="The farthest.")


def _topics(task: str) -> tuple[str, str, str]:
    """Return the topics of a task's answer, its uncertainty and its reference."""
    truth = "labels" if task == "segmentation" else "ground_truth"
    return f"{output_prefix(task)}image", f"{output_prefix(task)}uncertainty", truth


class ScoreNode(SchemaNode):
    def __init__(self) -> None:
        super().__init__("score_node")
        self._settings = settings = validated(ScoreSettings, self.given_parameters())
        self.declare_settings(settings)
        self._range_m = check_depth_range(settings.min_depth_m, settings.max_depth_m)
        for name in (settings.out, settings.animation):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
        tasks, scheme = parse_tasks(settings.tasks), label_scheme(settings.labels)
        self._boards = {task: Scoreboard(scheme) for task in tasks}
        self._latencies_ms: dict[str, list[float]] = {task: [] for task in tasks}
        self._animation = Animation(tasks)
        self._segment = settings.segment
        self._pending: dict[int, dict[str, Any]] = {}  # by stamp, then by topic
        self._frames = 0
        self._heard: set[str] = set()

        for task in tasks:
            self._subscribe("image", *_topics(task))
        self.create_subscription(message_type("segment"), "segment", self._rename, QUEUE_DEPTH)
        self._connecting = self.create_timer(CONNECT_CHECK_S, self._connect)

    def _subscribe(self, kind: str, *topics: str) -> None:
        for topic in topics:
            self.create_subscription(
                message_type(kind), topic, partial(self._collect, topic), QUEUE_DEPTH
            )

    def _connect(self) -> None:
        """Subscribe to the image, which lets a replay start, once the answers can be heard."""
        answers = (self.resolve_topic_name(_topics(task)[0]) for task in self._boards)
        if all(map(self.count_publishers, answers)):
            self._connecting.cancel()
            # It is small and is sent just before its image, so it best marks when a frame starts.
            self._subscribe("camera_info", "camera_info")
            self._subscribe("image", "image")

    def close(self) -> None:
        if not self._frames:
            self.get_logger().warning("saw no frame, so nothing is written")
            return
        for parts in self._pending.values():
            self._score(parts, last_chance=True)
        tasks = {task: board.summary() for task, board in self._boards.items()}
        for task, latencies_ms in self._latencies_ms.items():
            tasks[task]["mean"]["answered"] = len(latencies_ms) / self._frames
            if latencies_ms:
                tasks[task]["mean"]["median_latency_ms"] = float(np.median(latencies_ms))
        scores = {"version": SCORES_VERSION, "tasks": tasks}
        Path(self._settings.out).write_text(json.dumps(scores, indent=2) + "\n", "utf-8")
        if self._settings.animation:
            self._animation.save(Path(self._settings.animation))

    def _rename(self, message: Any) -> None:
        self._segment = message.data

    def _collect(self, topic: str, message: Any) -> None:
        if len(self._pending) > self._settings.patience_frames:
            self._score(self._pending.pop(next(iter(self._pending))), last_chance=True)
        parts = self._pending.setdefault(stamp_ns(message), {"segment": self._segment, "at_s": {}})
        parts[topic], parts["at_s"][topic] = message, time.monotonic()
        self._heard.add(topic)
        self._frames += topic == "image"
        self._score(parts, last_chance=False)

    def _score(self, parts: dict[str, Any], last_chance: bool) -> None:
        """Score each task's answer that is whole, and then forget it."""
        for task in self._boards:
            answer, uncertainty, truth = _topics(task)
            referenced = truth in parts or last_chance or truth not in self._heard
            if last_chance and answer in parts and "image" not in parts:
                self.get_logger().warning(
                    f"an answer for {task} has no image: raise patience_frames", once=True
                )
            if not (parts.keys() >= {"image", answer, uncertainty} and referenced):
                continue
            at_s = parts["at_s"]
            start_s = min(at_s["image"], at_s.get("camera_info", math.inf))
            self._latencies_ms[task].append(1000 * (at_s[answer] - start_s))
            try:
                maps = [read_pixels(parts.pop(topic)) for topic in (answer, uncertainty)]
                self._record(task, parts["segment"], maps, parts.get(truth))
                if self._settings.animation:
                    self._animation.add(
                        task, parts["segment"], decode_colour(parts["image"]), *maps
                    )
            except InputError as error:
                self.get_logger().error(
                    f"did not score a frame: {error}", throttle_duration_sec=5.0
                )

    def _record(self, task: str, segment: str, maps: list[np.ndarray], truth: Any) -> None:
        figures = {}
        if truth is not None and (truth.height, truth.width) != maps[0].shape:
            raise InputError(f"the reference is {truth.width}x{truth.height}, unlike the answer")
        if truth is not None and task == "segmentation":
            self._boards[task].add_labels(1, segment, maps[0], maps[1], decode_labels(truth))
        elif truth is not None:
            figures = self._errors(maps[0], maps[1], decode_depth(truth))
        self._boards[task].add(1, segment, figures)

    def _errors(
        self, depth_m: np.ndarray, uncertainty_m: np.ndarray, truth_m: np.ndarray
    ) -> dict[str, float]:
        published_m = truth_m * (depth_m > 0)
        figures = depth_errors(depth_m, uncertainty_m, published_m, self._range_m)
        if references := np.count_nonzero(in_range(truth_m, self._range_m)):
            figures["published"] = (
                np.count_nonzero(in_range(published_m, self._range_m)) / references
            )
        return figures
