"""From a source's messages to frames, by the path that a node's messages take."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dense_tta_ros.data.source import Source
from dense_tta_ros.errors import InputError, warn
from dense_tta_ros.frame import Sample
from dense_tta_ros.sensors.assembler import Assembler, Capture, UnplacedCloudError
from dense_tta_ros.sensors.images import decode_depth, decode_labels
from dense_tta_ros.sensors.messages import Message, stamp_ns
from dense_tta_ros.sensors.pairing import QUEUE_LENGTH
from dense_tta_ros.sensors.whole_frames import REFERENCE_FIELDS
from dense_tta_ros.settings import SensorSettings
from dense_tta_ros.tasks import COMPLETION, DEPTH, SEGMENTATION

DELAY_FRAMES = 10  # that an image waits for its range data, or for its reference
DECODERS = {"ground_truth": decode_depth, "labels": decode_labels}


class _Troubles:
    """What is wrong with a recording: a warning for each kind, or an error if it is of no use."""

    def __init__(self, source: Source) -> None:
        self._source, self._said, self._heard = source, set[str](), set[str]()
        self._started, self._images_alone, self._faults, self._in_a_row = False, 0, 0, 0
        self._fault: InputError | None = None

    def hear(self, topic: str) -> None:
        ranges = self._source.range_input
        self._heard.add(topic)
        self._images_alone = 0 if topic == ranges else self._images_alone + (topic == "image")
        if ranges != "none" and self._images_alone == QUEUE_LENGTH:
            self._say(f"{ranges} stops for {QUEUE_LENGTH} images or more")

    def refuse(self, error: Exception) -> None:
        """A recording may start before its TF does, and have a bad frame, but not go on so."""
        if isinstance(error, UnplacedCloudError):
            self._say(str(error))
            return
        if not isinstance(error, InputError):
            raise error
        self._faults, self._in_a_row, self._fault = self._faults + 1, self._in_a_row + 1, error
        if self._started and self._in_a_row == QUEUE_LENGTH:
            raise InputError(f"{self._source.name} has {QUEUE_LENGTH} bad frames in a row: {error}")

    def is_sound(self, capture: Capture) -> bool:
        try:
            frame = capture.decode()
        except InputError as error:
            self.refuse(error)
            return False
        if not self._started and (problem := capture.view_problem(frame)):
            self._say(problem)
        self._started, self._in_a_row = True, 0
        return True

    def conclude(self, assembler: Assembler) -> None:
        if not self._started:
            ranges = self._source.range_input
            missing = ", ".join(assembler.missing(self._heard, ranges))
            why = f"it has no {missing}" if missing else assembler.explain_skew(ranges)
            raise self._fault or InputError(f"{self._source.name} has no frames: {why}")
        if self._fault:
            self._say(f"left out {self._faults} bad frames, the last because {self._fault}")

    def _say(self, problem: str) -> None:
        if problem not in self._said:
            self._said.add(problem)
            warn(f"{self._source.name}: {problem}")


def read_captures(
    source: Source, settings: SensorSettings, every_image: bool = False
) -> Iterator[tuple[int, Capture | Message]]:
    """Stream a source, timed, with its images, camera_info and range data joined in captures.

    An image that pairs with no range data is left out, unless `every_image` asks for it.
    """
    ranged = source.range_input != "none"
    task = DEPTH if source.calibrated else SEGMENTATION
    assembler = Assembler(settings, task=COMPLETION if ranged and not every_image else task)
    troubles, time_ns = _Troubles(source), 0
    unpaired: deque[Capture] = deque()  # as yet

    def ready(held: int) -> Iterator[Capture]:
        """Yield each image once, with its range data if that comes in time."""
        for capture in assembler.drain(troubles.refuse):
            if capture.ranges is None:
                unpaired.append(capture)
            elif any(each.image is capture.image for each in unpaired):
                while (earlier := unpaired.popleft()).image is not capture.image:
                    yield earlier
                yield capture
            elif not every_image:
                yield capture
        while len(unpaired) > held:
            yield unpaired.popleft()

    for message in source.messages():
        topic, time_ns, content = message
        troubles.hear(topic)
        try:
            assembler.add(topic, content)
        except InputError as error:
            troubles.refuse(error)
        if topic not in ("image", "camera_info", source.range_input):
            yield time_ns, message
        yield from (
            (time_ns, each)
            for each in ready(DELAY_FRAMES if ranged else 0)
            if troubles.is_sound(each)
        )
    assembler.flush()
    yield from ((time_ns, each) for each in ready(0) if troubles.is_sound(each))
    troubles.conclude(assembler)


def read_samples(
    source: Source, settings: SensorSettings, every_image: bool = False
) -> Iterator[Sample]:
    references: dict[str, dict[int, Any]] = {topic: {} for topic in DECODERS}
    expected = [
        references[topic]
        for topic, held in (("ground_truth", source.has_truth), ("labels", source.has_labels))
        if held
    ]
    waiting: deque[Sample] = deque()  # for references that were recorded after their image

    def completed(sample: Sample) -> Sample:
        for topic, decode in DECODERS.items():
            if message := references[topic].pop(sample.frame.stamp_ns, None):
                if (message.height, message.width) != sample.frame.shape:
                    raise InputError(
                        f"{topic} is {message.width}x{message.height}, unlike the image"
                    )
                filled: dict[str, Any] = {REFERENCE_FIELDS[topic]: decode(message)}
                sample = replace(sample, **filled)
        return sample

    segment = source.name
    for _, item in read_captures(source, settings, every_image):
        if isinstance(item, Capture):
            waiting.append(Sample(item.decode(), segment=segment))
        elif item.topic == "segment":
            segment = item.content.data
        elif (held := references.get(item.topic)) is not None:
            held[stamp_ns(item.content)] = item.content
            if len(held) > QUEUE_LENGTH:
                del held[next(iter(held))]
        while waiting and (
            len(waiting) > DELAY_FRAMES
            or all(waiting[0].frame.stamp_ns in each for each in expected)
        ):
            yield completed(waiting.popleft())
    yield from map(completed, waiting)
