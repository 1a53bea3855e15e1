"""What every reader returns."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tqdm import tqdm

from dense_tta_ros.errors import InputError
from dense_tta_ros.labels import LabelScheme, label_scheme
from dense_tta_ros.sensors.messages import Message, stamp_ns
from dense_tta_ros.tasks import Task

RangeInput = Literal["points", "sparse_depth", "none"]

FRAME_PERIOD_NS = 100_000_000  # for sources with no stamps of their own
START_NS = 1_000_000_000


class LazyFrame(NamedTuple):
    """A frame that has not been read yet.

    Attributes:
        messages: reads it, given its time in the stream.
        reference: the topic that it is scored on, if there is one.
        origin: the files and values that it is made from.
    """

    messages: Callable[[int], Iterable[Message]]
    reference: str
    origin: tuple[object, ...]


@dataclass(frozen=True)
class LazyStream:
    """The messages of frames that lie in files, so that a frame can be skipped unread."""

    lazy_frames: Callable[[], Iterable[LazyFrame]]
    step: int = 1

    def __call__(self) -> Iterator[Message]:
        placed = set()  # every frame brings its static transform, as it may be the first played
        for index, frame in enumerate(itertools.islice(self.lazy_frames(), 0, None, self.step)):
            for message in frame.messages(START_NS + index * FRAME_PERIOD_NS):
                if message.topic == "tf_static":
                    if (child := message.content.transforms[0].child_frame_id) in placed:
                        continue
                    placed.add(child)
                yield message

    def origin(self) -> Iterator[object]:
        return (item for frame in self.lazy_frames() for item in frame.origin)


@dataclass(frozen=True)
class Source:
    """A recording that can be streamed any number of times.

    Attributes:
        messages: starts a stream, in order of time.
        frames: how many to expect, for progress bars.
        has_truth: whether it has reference depth.
        origin: lists the files and values that it is made from, to tell when it has changed.
        calibrated: whether it has camera_info.
        label_scheme: how its labels are numbered, if that is known.
        weather: the simulated kinds that are already in its frames.
    """

    name: str
    messages: Callable[[], Iterator[Message]]
    frames: int
    range_input: RangeInput
    has_truth: bool
    has_labels: bool = False
    calibrated: bool = True
    label_scheme: str = ""
    weather: tuple[str, ...] = ()
    origin: Callable[[], Iterable[object]] = tuple

    def check_inputs(self, task: Task) -> None:
        lacks = {
            "points or sparse_depth": task.needs_ranges and self.range_input == "none",
            "camera_info or K.txt": task.gives_depth and not self.calibrated,
        }
        if missing := " and no ".join(name for name in lacks if lacks[name]):
            raise InputError(f"{self.name} has no {missing}, which {task.name} needs")

    def scheme(self) -> LabelScheme:
        if not self.has_labels:
            raise InputError(f"{self.name} has no labels")
        return label_scheme(self.label_scheme)

    def first(self, frames: int) -> "Source":
        """Return a source with only so many images, and what is recorded late for the last."""

        def messages() -> Iterator[Message]:
            stream, images, last_ns = self.messages(), 0, 0
            for message in stream:
                yield message
                if message.topic == "image":
                    images, last_ns = images + 1, stamp_ns(message.content)
                    if images == frames:
                        break
            for message in itertools.takewhile(lambda each: each.topic != "image", stream):
                if (
                    hasattr(message.content, "header")
                    and stamp_ns(message.content) < last_ns + FRAME_PERIOD_NS
                ):
                    yield message

        fewer: Callable[[], Iterator[Message]] = messages
        if isinstance(whole := self.messages, LazyStream):
            fewer = replace(
                whole,
                lazy_frames=lambda: itertools.islice(whole.lazy_frames(), frames * whole.step),
            )
        return replace(self, messages=fewer, frames=min(frames, self.frames))

    def every(self, step: int) -> "Source":
        """Return a source with one image in `step`. The others are not decoded."""

        def messages() -> Iterator[Message]:
            images = itertools.count()
            return (x for x in self.messages() if x.topic != "image" or next(images) % step == 0)

        whole = self.messages
        fewer = (
            replace(whole, step=whole.step * step) if isinstance(whole, LazyStream) else messages
        )
        return replace(self, messages=fewer, frames=-(-self.frames // step))

    def with_progress(self, title: str) -> Iterator[Message]:
        with tqdm(desc=title, total=self.frames, unit="frame", disable=None) as bar:
            for message in self.messages():
                yield message
                bar.update(message.topic == "image")
