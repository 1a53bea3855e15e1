"""Decides which frames teach, and which of a learner's weights answer.

Weights answer only after an exam on a frame that they have not learnt from.
"""

from dataclasses import replace

import numpy as np
from torch import Tensor

from dense_tta_ros.engine import verdicts
from dense_tta_ros.engine.domains import Domain, Memory, entered, nearest
from dense_tta_ros.engine.looks import Look, Stillness, look_at
from dense_tta_ros.frame import Frame
from dense_tta_ros.methods.contract import Comparison, Drift, Learner, Step
from dense_tta_ros.methods.targets import has_targets
from dense_tta_ros.sensors.filters import remove_see_through, remove_spray
from dense_tta_ros.settings import Settings

SLOWING, RECOVERY, MIN_PACE = 0.3, 1.02, 1e-4  # of the pace: at a rollback, and at a pass
BLIND_SLOWING = 0.1  # with no points, which would show a rate that is only somewhat too high
LIDAR_PATIENCE = 10  # frames with no points, before a camera that was taught goes on alone


class Guard:
    """With `guard.enabled` off it only keeps the books, and keeps out weights that are not finite.

    Attributes:
        activity: what the last frame was used for, in a few words.
        rollbacks, last_rollback: how many there have been, and why the last one.
    """

    def __init__(self, learner: Learner, settings: Settings) -> None:
        self._learner, self.settings = learner, settings
        self.source = learner.flat.values.clone()
        self._offered = self.source  # and not yet examined
        self._left: Memory | None = None  # what the learner's own weights go with
        self._last_answered: tuple[Frame, Look] | None = None
        self._stillness, self._without_points = Stillness(), 0
        self.activity, self.rollbacks, self.last_rollback = "waiting for frames", 0, ""

    def choose(self, memory: Memory, frame: Frame) -> tuple[Tensor, Domain | None]:
        """Return the weights to answer with, and their domain. Any thread may ask."""
        if not self.settings.guard.enabled:
            return (memory[0].served, memory[0]) if memory else (self.source, None)
        look = self._look_at(frame)
        self._last_answered = frame, look
        domain, belongs = nearest(memory, look)
        if domain is None or look.is_blank or self._stillness.is_stuck_on(look):
            return self.source, None
        if belongs:
            return domain.served, domain
        # What LiDAR has taught one camera of its scale holds in any weather.
        return (domain.base, domain) if self.settings.task == "depth" else (self.source, None)

    def learn(self, memory: Memory, frame: Frame, evidence: object) -> tuple[Memory, bool]:
        """Return the memory after this frame, and whether the frame got a step."""
        last = self._last_answered
        look = last[1] if last and last[0] is frame else self._look_at(frame)
        if reason := self._unfit(look):
            self.activity = f"paused: {reason}"
            return memory, False
        targets_m = self._targets(frame, look)
        ranged = has_targets(targets_m)
        self._without_points = 0 if ranged else self._without_points + 1
        if memory and memory[0].ranged and 0 < self._without_points <= LIDAR_PATIENCE:
            self.activity = "paused: too few points"
            return memory, False
        domain, others = self._enter(memory, look, ranged)
        self._learner.set_pace(domain.pace * self.settings.lr_scale)
        step = self._learner.learn(frame, evidence, targets_m)
        if step:
            self.activity = "learning" if step.taken else "resting: the stream is familiar"
            domain = self._judged(domain, step)
        else:
            self.activity = "paused: too few points"
        self._left = [domain, *others]
        return self._left, bool(step and step.taken)

    def note_rollback(self, reason: str) -> None:
        self.rollbacks, self.last_rollback = self.rollbacks + 1, reason

    def _look_at(self, frame: Frame) -> Look:
        return look_at(frame, with_points=self.settings.task == "completion")

    def _unfit(self, look: Look) -> str:
        if not self.settings.guard.enabled:
            return ""
        self._stillness.observe(look)
        if look.is_blank:
            return "the image is blank"
        if self._stillness.is_stuck_on(look):
            return "the camera repeats one image"
        return "the view is not changing" if self._stillness.parked else ""

    def _targets(self, frame: Frame, look: Look) -> np.ndarray:
        depth_m = frame.sparse_depth_m
        if self.settings.task == "segmentation" or not depth_m.any():
            return np.zeros((1, 1), np.float32)
        if self.settings.guard.enabled:
            depth_m = remove_spray(depth_m, look.returns)
        return remove_see_through(depth_m, frame.focal_px)

    def _enter(self, memory: Memory, look: Look, ranged: bool) -> tuple[Domain, Memory]:
        """Find the frame's domain, and put the learner where that left off."""
        guarded, interrupted = self.settings.guard.enabled, memory is not self._left
        self._left = None  # until this frame is through: an exception may leave half a step
        if memory and not guarded:
            domain, others = memory[0], memory[1:]
        else:
            domain, others = entered(memory, look, self.source)
        moved = not memory or any(each is memory[0] for each in others) or domain.frames == 1
        taught = self.settings.task == "depth" and self.settings.svdp.lidar_lr
        if switched := taught and domain.ranged != ranged:
            # Each kind of learning starts from what points have vouched for.
            start = domain.base if guarded else domain.served
            domain = replace(domain, examined=start, served=start, ranged=False)
        if interrupted:
            self._learner.forget()
        if interrupted or (guarded and (moved or switched)):
            self._rewind(domain)
        return domain, others

    def _rewind(self, domain: Domain) -> None:
        self._learner.rewind(domain.examined, domain.base)
        self._offered = domain.examined

    def _judged(self, domain: Domain, step: Step) -> Domain:
        exam, guard = step.exam, self.settings.guard
        if not step.weights.isfinite().all():
            return self._rolled_back(domain, "the weights were not finite")
        examined, self._offered = self._offered, step.weights
        if isinstance(exam, Comparison) and not verdicts.is_void(exam):
            if guard.enabled and (fault := verdicts.fault_on_points(domain.record, exam)):
                record = verdicts.cleared(domain.record)
                # The last good weights may not suit this scene either: they sit the exam again.
                fallen = self._rolled_back(domain, fault)
                return replace(fallen, served=self.source, base=self.source, trust=0, record=record)
            domain = replace(domain, record=verdicts.recorded(domain.record, exam), ranged=True)
        if not guard.enabled:
            return replace(domain, examined=step.weights, served=step.weights, trust=1)

        pace = min(1, domain.pace * RECOVERY)
        if isinstance(exam, Drift):
            if fault := verdicts.fault_in_drift(exam, guard.max_drift):
                return self._rolled_back(domain, fault)
            if exam.student is not None:
                domain = replace(domain, examined=examined, served=examined, trust=1)
            return replace(domain, pace=pace)
        if exam is None or verdicts.is_void(exam):
            return replace(domain, served=domain.base, trust=domain.trust * domain.ranged)
        trust = verdicts.trust(domain.record, guard.min_gain)
        served = examined if trust else self.source
        if 0 < trust < 1:
            served = self.source.lerp(examined, trust)
        return replace(
            domain, examined=examined, served=served, base=served, trust=trust, pace=pace
        )

    def _rolled_back(self, domain: Domain, reason: str) -> Domain:
        self.note_rollback(reason)
        pace = max(MIN_PACE, domain.pace * (SLOWING if domain.ranged else BLIND_SLOWING))
        domain = replace(domain, examined=domain.base, served=domain.base, trust=0, pace=pace)
        self._learner.forget()
        self._rewind(domain)
        return domain
