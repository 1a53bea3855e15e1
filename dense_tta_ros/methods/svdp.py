"""SVDP (Sparse Visual Domain Prompts): one learning step of the student a frame.

docs/methods.md says where the paper and its authors' code differ, and what the live form changes.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dense_tta_ros.frame import Frame
from dense_tta_ros.methods import dropout
from dense_tta_ros.methods.augmentation import masked_view
from dense_tta_ros.methods.contract import Drift, Step
from dense_tta_ros.methods.descent import Descent
from dense_tta_ros.methods.gate import Gate
from dense_tta_ros.methods.inputs import in_precision
from dense_tta_ros.methods.lidar_tutor import LidarTutor
from dense_tta_ros.methods.prompt import SparsePrompt
from dense_tta_ros.methods.prompted import Prompted
from dense_tta_ros.methods.statistics import running_statistics
from dense_tta_ros.methods.svdp_teacher import Lesson, SvdpTeacher
from dense_tta_ros.methods.targets import has_targets
from dense_tta_ros.methods.tasks import TASKS
from dense_tta_ros.models.camera.base import CameraModel
from dense_tta_ros.models.camera.preprocessing import Shape
from dense_tta_ros.models.layers import resized
from dense_tta_ros.runtime.flat import restore_at_random
from dense_tta_ros.runtime.graphs import Replayed
from dense_tta_ros.settings import Settings

GATE_CLOSES_AT = 0.9  # of the shift that opens it
# The student answers a plain view, for the guard, after its first step and every fourth.
FIRST_EXAM, EXAM_PERIOD = 2, 4


def build_svdp(
    model: CameraModel, settings: Settings, device: torch.device, precision: torch.dtype
) -> tuple[SvdpTeacher, "SvdpStudent"]:
    own, seed = settings.svdp, settings.seed
    for_teacher, for_student = (torch.Generator(device).manual_seed(2 * seed + n) for n in (0, 1))
    prompt = SparsePrompt(own.prompt_share, own.prompt_spread, for_teacher)
    source = Prompted(model.to(device), prompt, own)
    if own.needs_dropout:
        dropout.check_draws(model)
    if own.trained == "light":
        model.store_fixed_weights(precision)
    teacher = SvdpTeacher(source, own, precision, for_teacher)
    return teacher, SvdpStudent(source, settings, precision, for_student)


class SvdpStudent:
    def __init__(
        self,
        source: Prompted,
        settings: Settings,
        precision: torch.dtype,
        generator: torch.Generator,
    ) -> None:
        self._settings = own = settings.svdp
        self._generator, self._guarded = generator, settings.guard.enabled
        student, self.flat = source.copy()
        self._student = student
        self._statistics = running_statistics(student.model, generator.device)
        anchor, self._anchor = student.copy(*student.model.buffers())
        self._run, self._run_anchor = (in_precision(x.model, precision) for x in (student, anchor))
        self._task, self._teacher = TASKS[student.model.task], self.flat.values.clone()
        self._restorable = torch.zeros_like(self._teacher)
        for name, chance in self.flat.split(self._restorable).items():
            chance.fill_(own.restore * name.endswith(("weight", "bias")))

        trained = list(student.trained().values())
        groups: list = [(trained, own.lr), ([student.prompt.table], own.prompt_lr)]
        self._descents = [Descent(groups, precision=precision)]
        self._tutor = None
        if student.model.task == "depth" and own.lidar_lr:
            self._tutor = LidarTutor(student, source, trained, settings, precision)
            self._descents.append(self._tutor.descent)
        static = student.model.static
        self._replayed_step = Replayed(self._step, generator.device, static, generator)
        self._gate = Gate(GATE_CLOSES_AT * own.min_shift, own.min_shift, decay=0)
        self._at_rest, self._steps = self._teacher.clone(), 0

    def learn(self, frame: Frame, lesson: Lesson, targets_m: np.ndarray) -> Step:
        self._statistics.values.copy_(lesson.statistics)
        if self._tutor and has_targets(targets_m):
            inputs = lesson.features or [
                self._student.prompt(lesson.values, lesson.pixels).detach()
            ]
            exam = self._tutor.teach(frame, targets_m, inputs, lesson.label)
            # True labels need no mean teacher, and are what later self-training is restored to.
            self._at_rest = self.flat.values.clone()
            self._teacher.copy_(self._at_rest)
            self._anchor.values.copy_(self._at_rest)
            return Step(self._at_rest, True, exam)

        self._gate.observe(lesson.shift)
        if not self._gate.is_open:  # the student keeps its own weights for the next shift
            return Step(self._at_rest, False, None)
        self._steps += 1
        rules = self._student.model.rules(frame.focal_px, frame.shape)
        flips = (3,) if self._steps % 2 else ()
        view = rules.input_shape(frame.shape, self._task.MASKING.scale), flips
        examined = self._guarded and self._steps % EXAM_PERIOD == FIRST_EXAM
        weights, figures = self._replayed_step(
            lesson.values, lesson.pixels, lesson.label, lesson.uncertainty, *view, examined
        )
        taken, *drift = figures.tolist()
        return Step(weights, bool(taken), Drift(*drift) if drift else None)

    def rewind(self, weights: Tensor, anchor: Tensor) -> None:
        self.flat.values.copy_(weights)
        self._teacher.copy_(weights)
        self._anchor.values.copy_(anchor)
        self._at_rest, self._steps = anchor, 0
        if self._tutor:
            self._tutor.exercises.clear()

    def forget(self) -> None:
        for descent in self._descents:
            descent.forget()

    def set_pace(self, pace: float) -> None:
        for descent in self._descents:
            descent.set_pace(pace)

    def _step(
        self,
        values: Tensor,
        pixels: Tensor,
        answer: Tensor,
        uncertainty: Tensor,
        view_shape: Shape,
        flips: tuple[int, ...],
        examined: bool,
    ) -> Sequence[Tensor]:
        """Return the teacher's weights, and whether a step was taken followed by the drifts."""
        settings, task, label = self._settings, self._task, answer
        if settings.anchoring or self._guarded:
            with torch.no_grad():
                anchored = resized(self._run_anchor(values), answer.shape)
            # A teacher alone compounds its errors.
            label = answer.lerp(anchored, settings.anchoring)
        prompted = self._student.prompt(values, pixels)
        drifts = [*task.drift(answer, anchored)] if self._guarded else []
        if examined:
            with torch.no_grad():
                drifts.append(task.drift(resized(self._run(prompted), answer.shape), anchored)[0])
        if settings.masking:
            view = masked_view(prompted, view_shape, task.MASKING, self._generator)
            output = self._run(view.flip(flips)).flip(flips)
        else:
            output = self._run(prompted)
        output = resized(output, label.shape)
        taken = self._descents[0].step(task.disagreement(output, label, settings.balance))
        with torch.no_grad():
            self._follow(uncertainty)
            if settings.restore:
                learnt, source = self.flat.values, self._anchor.values
                restore_at_random(learnt, source, self._restorable, self._generator)
        return self._teacher.clone(), torch.stack([taken.float(), *drifts])

    def _follow(self, uncertainty: Tensor) -> None:
        """Move the teacher towards the student."""
        rate, student = 1 - self._settings.teacher_decay, self._student.prompt.table
        prompt_rate = (rate + self._settings.prompt_updating * uncertainty).clamp(max=1)
        prompt = self.flat.view(self._teacher, "prompt.table")
        moved = prompt.lerp(student, prompt_rate)  # Eq. 5
        self._teacher.lerp_(self.flat.values, rate)  # Eq. 3
        prompt.copy_(moved)
