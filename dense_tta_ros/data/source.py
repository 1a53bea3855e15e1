"""What every reader returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tqdm import tqdm

from dense_tta_ros.sensors.messages import Message

RangeInput = Literal["points", "sparse_depth"]

FRAME_PERIOD_NS = 100_000_000  # for sources with no stamps of their own
START_NS = 1_000_000_000


@dataclass(frozen=True)
class Source:
    """A recording that can be streamed any number of times.

    Attributes:
        messages: starts a stream, in order of time.
        frames: how many to expect, for progress bars.
    """

    name: str
    messages: Callable[[], Iterator[Message]]
    frames: int
    range_input: RangeInput
    has_truth: bool

    def first(self, frames: int) -> "Source":
        """Return a source that ends with its image number `frames`."""

        def messages() -> Iterator[Message]:
            images = 0
            for message in self.messages():
                yield message
                images += message.topic == "image"
                if images == frames:
                    return

        return replace(self, messages=messages, frames=min(frames, self.frames))

    def with_progress(self, title: str) -> Iterator[Message]:
        with tqdm(desc=title, total=self.frames, unit="frame", disable=None) as bar:
            for message in self.messages():
                yield message
                bar.update(message.topic == "image")
