"""What the engines of one process have in common."""

import copy
import logging
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from dense_tta_ros.inference.stream import CameraStream
from dense_tta_ros.runtime.cores import Cores
from dense_tta_ros.settings import Settings
from dense_tta_ros.settings.tasks import share_a_backbone
from dense_tta_ros.tasks import Task

LOG: Any = logging.getLogger("dense_tta_ros")


class Host:
    """`tasks` are those that run side by side, with the settings `given`.

    `live` engines answer a stream as it comes.

    Attributes:
        streams: by all that decides their passes.
        turn: held by an engine that is being built, or that steps in lockstep.
    """

    def __init__(
        self, tasks: Sequence[Task] = (), live: bool = False, given: Mapping[str, Any] | None = None
    ) -> None:
        self.tasks, self.live, self.cores = list(tasks), live, Cores()
        self.shares_a_backbone = share_a_backbone(self.tasks, given or {})
        self.streams: WeakValueDictionary[Hashable, CameraStream] = WeakValueDictionary()
        self.turn = threading.RLock()

    def alone(self) -> "Host":
        """Return this host for an engine that shares the cores, but no pass."""
        other = copy.copy(self)
        other.shares_a_backbone, other.streams = False, WeakValueDictionary()
        return other

    def threads(self, settings: Settings, tasks: int = 1) -> int:
        """Return how many an engine answers with, on work that serves so many tasks."""
        sharing = max(1, len(self.tasks)) if self.live else 1
        share = min(self.cores.count, self.cores.count * tasks // sharing)
        return max(1, share // (1 if settings.cpu_use == "all" else 2))
