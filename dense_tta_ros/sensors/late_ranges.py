"""Range data for a task that answers without it, and so never waits for it."""

import math
import threading
import time

from dense_tta_ros.sensors.assembler import Capture
from dense_tta_ros.sensors.messages import stamp_ns
from dense_tta_ros.sensors.pairing import QUEUE_LENGTH

WAIT_S = 0.3  # for the partner of an image that has been answered
SILENCE_S = 2.0  # after which the sensor counts as gone


class LateRanges:
    """Holds recent pairs until the learning thread asks for one."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._captures: dict[int, Capture] = {}
        self._newest_ns, self._arrived_s = 0, -math.inf

    @property
    def flowing(self) -> bool:
        return time.monotonic() - self._arrived_s < SILENCE_S

    def put(self, capture: Capture) -> None:
        with self._changed:
            self._newest_ns, self._arrived_s = stamp_ns(capture.image), time.monotonic()
            self._captures[self._newest_ns] = capture
            if len(self._captures) > QUEUE_LENGTH:
                del self._captures[next(iter(self._captures))]
            self._changed.notify()

    def take(self, image_ns: int) -> Capture | None:
        """Return the pair of the image with that stamp, if it has one or soon gets one."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest_ns >= image_ns, WAIT_S * self.flowing)
            return self._captures.pop(image_ns, None)
