"""Range data for a task that answers without it, and so never waits for it."""

import math
import threading
import time
from collections import deque

from dense_tta_ros.sensors.assembler import Capture
from dense_tta_ros.sensors.pairing import QUEUE_LENGTH

WAIT_S = 0.3  # for the partner of an image that has been answered
SILENCE_S = 2.0  # after which the sensor counts as gone
HELD_IMAGES = 3  # the one being answered, the one that waits for the learner, and the one it has


class LateRanges:
    """Holds recent pairs until the learning thread asks for one, however slow the model is."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._captures: dict[int, Capture] = {}
        self._held_ns: deque[int] = deque(maxlen=HELD_IMAGES)
        self._newest_ns, self._arrived_s = 0, -math.inf

    @property
    def flowing(self) -> bool:
        return time.monotonic() - self._arrived_s < SILENCE_S

    def hold(self, image_ns: int) -> None:
        """Keep the pair of an image that is being answered, whether or not it has come yet."""
        with self._changed:
            self._held_ns.append(image_ns)

    def put(self, capture: Capture) -> None:
        with self._changed:
            self._newest_ns, self._arrived_s = capture.stamp_ns, time.monotonic()
            self._captures[self._newest_ns] = capture
            if len(self._captures) > QUEUE_LENGTH:
                del self._captures[next(x for x in self._captures if x not in self._held_ns)]
            self._changed.notify()

    def take(self, image_ns: int) -> Capture | None:
        """Return the pair of the image with that stamp, if it has one or soon gets one."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest_ns >= image_ns, WAIT_S * self.flowing)
            return self._captures.pop(image_ns, None)
