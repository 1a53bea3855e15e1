"""Streaming accuracy: what a robot has in hand when a frame is 100 ms old, of whichever frame."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

AGE_S = 0.1
MAX_PENDING = 100

F = TypeVar("F")
A = TypeVar("A")


class StreamingMatcher(Generic[F, A]):
    """Pairs each frame with the newest answer that was out by its deadline.

    Frames and answers each come in the order of their times, but either may be heard of late.
    """

    def __init__(self) -> None:
        self._frames: deque[tuple[float, F]] = deque()
        self._answers: deque[tuple[float, A | None]] = deque([(-math.inf, None)])

    def add_frame(self, sent_s: float, frame: F) -> None:
        self._frames.append((sent_s + AGE_S, frame))

    def add_answer(self, published_s: float, answer: A) -> None:
        self._answers.append((published_s, answer))

    @property
    def frames(self) -> list[F]:
        """Those that have yet to be settled."""
        return [frame for _, frame in self._frames]

    def settled(
        self, is_whole: Callable[[F], bool], ended: bool = False
    ) -> Iterator[tuple[F, A | None]]:
        """Yield the frames that are whole, and that no further answer can be in time for."""
        frames, answers = self._frames, self._answers
        while frames:
            due = answers[-1][0] > frames[0][0] and is_whole(frames[0][1])
            if not (due or ended or len(frames) > MAX_PENDING):
                return
            deadline_s, frame = frames.popleft()
            while len(answers) > 1 and answers[1][0] <= deadline_s:
                answers.popleft()
            yield frame, answers[0][1]
