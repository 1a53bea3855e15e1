"""SVDP (Sparse Visual Domain Prompts): one learning step of the student a frame.

docs/methods.md says where the paper and its authors' code differ, and what the live form changes.
"""

import copy
import math
from functools import partial

import torch
from torch import Tensor
from torch.func import functional_call

from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame
from dense_tta_ros.methods import dropout
from dense_tta_ros.methods.gate import Gate
from dense_tta_ros.methods.inputs import in_precision
from dense_tta_ros.methods.lidar_tutor import LidarTutor
from dense_tta_ros.methods.masking import masked_view
from dense_tta_ros.methods.prompt import SparsePrompt
from dense_tta_ros.methods.svdp_teacher import Lesson, Prompted, SvdpTeacher
from dense_tta_ros.methods.tasks import TASKS
from dense_tta_ros.models.camera_model import TRIAL_SHAPE, CameraModel
from dense_tta_ros.models.files import Weights
from dense_tta_ros.settings import SvdpSettings

PROMPT = "prompt.table"
GATE_CLOSES_AT = 0.9  # of the shift that opens it


def build_svdp(
    model: CameraModel, settings: SvdpSettings, device: torch.device, bf16: bool, seed: int
) -> tuple[SvdpTeacher, "SvdpStudent"]:
    for_teacher, for_student = (torch.Generator(device).manual_seed(2 * seed + n) for n in (0, 1))
    prompt = SparsePrompt(settings.prompt_share, settings.prompt_spread, for_teacher)
    source = Prompted(model.to(device), prompt)
    if settings.needs_dropout:
        probe = torch.zeros(
            1, 3, *model.shrunk().preprocessing.input_shape(TRIAL_SHAPE), device=device
        )
        dropout.mark_last_layer(source.model, probe)
    teacher = SvdpTeacher(source, settings, bf16, for_teacher)
    return teacher, SvdpStudent(source, settings, bf16, for_student)


class SvdpStudent:
    def __init__(
        self, source: Prompted, settings: SvdpSettings, bf16: bool, generator: torch.Generator
    ) -> None:
        self._settings, self._generator, self._bf16 = settings, generator, bf16
        self._student = student = copy.deepcopy(source)
        self._task = TASKS[student.model.task]
        self._run = in_precision(student.model, bf16)
        self._buffers = dict(student.model.named_buffers())
        self._trained = {
            name: each.requires_grad_()
            for name, each in student.model.named_parameters("model")
            if settings.trained == "all" or each.ndim == 1 or "head" in name
        }
        if not self._trained:
            raise InputError(
                "the model has no bias, normalisation or head: set svdp.trained to all"
            )
        self._source: Weights = {name: source.get_parameter(name) for name in self._trained}
        self._first_prompt = {PROMPT: source.prompt.table.detach()}
        self._teacher = self._source | self._first_prompt
        groups = [
            {"params": list(self._trained.values()), "lr": settings.lr},
            {"params": [student.prompt.table], "lr": settings.prompt_lr},
        ]
        self._optimizer = torch.optim.Adam(groups, fused=True)
        self._tutor = None
        if student.model.task == "depth" and settings.lidar_lr:
            head, seed = None if settings.ensemble else student.model.head, generator.initial_seed()
            self._tutor = LidarTutor(
                student.model, head, self._trained.values(), settings.lidar_lr, bf16, seed
            )
        self._gate = Gate(GATE_CLOSES_AT * settings.min_shift, settings.min_shift, decay=0)
        self._steps, self._resting = 0, True

    def learn(self, frame: Frame, lesson: Lesson) -> Weights | None:
        for name, value in lesson.statistics.items():
            self._buffers[name].copy_(value)
        values = self._student.prompt(lesson.values, lesson.pixels)
        if self._tutor and self._tutor.teach(
            frame, lesson.features or (values.detach(),), lesson.label
        ):
            # True labels need no mean teacher, and are what later self-training is restored to.
            self._source = {name: each.detach().clone() for name, each in self._trained.items()}
            self._teacher = self._teacher | self._source | {"log_scale": self._tutor.log_scale}
            return self._teacher

        self._gate.observe(float(lesson.shift))
        if not self._gate.is_open:
            return self._rest()
        self._resting, label = False, self._label(lesson)
        output = self._masked(frame, values) if self._settings.masking else self._run(values)
        self._optimizer.zero_grad()
        self._task.disagreement(output, label, self._settings.balance).backward()
        learning = [*self._trained.values(), self._student.prompt.table]
        if not torch.nn.utils.clip_grad_norm_(learning, math.inf).isfinite():
            return None
        self._optimizer.step()
        self._follow(lesson.uncertainty)
        self._restore()
        return self._teacher

    def _rest(self) -> Weights | None:
        """Hand back the source's weights, once. The student keeps its own for the next shift."""
        if self._resting:
            return None
        self._resting, self._teacher = True, self._teacher | self._source | self._first_prompt
        return self._teacher

    @torch.no_grad()
    def _label(self, lesson: Lesson) -> Tensor:
        """Mix the source's answer into the teacher's, whose errors would otherwise compound."""
        if not self._settings.anchoring:
            return lesson.label
        weights = {name.removeprefix("model."): each for name, each in self._source.items()}
        source = in_precision(partial(functional_call, self._student.model, weights), self._bf16)
        return lesson.label.lerp(source(lesson.values), self._settings.anchoring)

    def _masked(self, frame: Frame, values: Tensor) -> Tensor:
        """Return the output for a masked view, which is flipped on every other step."""
        rules = self._student.model.rules(frame.focal_px, frame.shape)
        shape = rules.input_shape(frame.shape, self._task.MASKING.scale)
        view = masked_view(values, shape, self._task.MASKING, self._generator)
        self._steps += 1
        flips = (3,) * (self._steps % 2)
        return self._run(view.flip(flips)).flip(flips)

    @torch.no_grad()
    def _follow(self, uncertainty: Tensor) -> None:
        """Move the teacher towards the student. New tensors: the old may be in use."""
        rate, teacher = 1 - self._settings.teacher_decay, self._teacher
        prompt_rate = (rate + self._settings.prompt_updating * uncertainty).clamp(max=1)
        moved = {name: teacher[name].lerp(x, rate) for name, x in self._trained.items()}  # Eq. 3
        moved[PROMPT] = teacher[PROMPT].lerp(self._student.prompt.table, prompt_rate)  # Eq. 5
        self._teacher = teacher | moved

    @torch.no_grad()
    def _restore(self) -> None:
        """Return a few of the student's weights, drawn at random, to their source values."""
        for name, each in self._trained.items() if self._settings.restore else ():
            if name.endswith(("weight", "bias")):
                chance = torch.rand(each.shape, generator=self._generator, device=each.device)
                each.copy_(self._source[name].where(chance < self._settings.restore, each))
