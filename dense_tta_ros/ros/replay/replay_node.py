"""replay_node: plays a recording as it is, or a sequence for score_node."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from dense_tta_ros.atomic import cache_folder
from dense_tta_ros.benchmark.cache import cached
from dense_tta_ros.benchmark.plan import EvaluationPlan
from dense_tta_ros.ros.base import SchemaNode
from dense_tta_ros.ros.main import interruptible
from dense_tta_ros.ros.replay.plain import PlainReplay
from dense_tta_ros.ros.replay.player import Player, Stopped
from dense_tta_ros.ros.replay.scheduler import ReplayScheduler
from dense_tta_ros.ros.replay.settings import ReplaySettings
from dense_tta_ros.settings.group import validated
from dense_tta_ros.tasks import parse_tasks


class ReplayNode(SchemaNode):
    def __init__(self) -> None:
        super().__init__("replay_node")
        self._settings = settings = validated(ReplaySettings, self.given_parameters())
        self.declare_settings(settings)
        self._player = Player(self, settings.rate)
        if settings.tasks:
            scheduler = ReplayScheduler(self, self._player, settings)
            with interruptible():
                play: Callable[[], None] = partial(scheduler.play, self._plan())
        else:
            play = PlainReplay(self, self._player, settings).play
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=[play], name="replay")
        self._thread.start()

    def close(self) -> None:
        self._player.stop()
        self._thread.join()
        if self._failure:
            raise self._failure

    def _run(self, play: Callable[[], None]) -> None:
        try:
            play()
            self.finished = not self._settings.tasks  # score_node ends a scored replay
        except Stopped:
            pass
        except Exception as error:
            self._failure, self.finished = error, True

    def _plan(self) -> EvaluationPlan:
        settings, tasks = self._settings, parse_tasks(self._settings.tasks)
        selection = settings.selection()
        shaping = (
            Path.cwd(),
            replace(selection, rounds=0),
            sorted(x.name for x in tasks),
            settings.sensors,
        )
        return cached(
            EvaluationPlan.of(selection.open(), tasks, settings.sensors, settings.range_m()),
            repr(shaping),
            Path(settings.cache).expanduser().resolve() if settings.cache else cache_folder(),
            self.get_logger().info,
        )
