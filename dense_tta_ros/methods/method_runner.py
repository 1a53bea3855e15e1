"""Runs a `Method` as the engine's predictor and learner."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.methods.contract import Step
from dense_tta_ros.methods.descent import Descent
from dense_tta_ros.methods.frozen import ModelPredictor
from dense_tta_ros.methods.inputs import host_tensor, rows_in_use, unit_image
from dense_tta_ros.methods.method import Example, Method
from dense_tta_ros.methods.targets import has_targets
from dense_tta_ros.methods.tasks import TASKS
from dense_tta_ros.runtime.flat import Flat, restore_at_random, twin
from dense_tta_ros.settings import Settings

Blame = Callable[[], AbstractContextManager[None]]


def run_method(
    make: Callable[[], Method],
    settings: Settings,
    device: torch.device,
    precision: torch.dtype,
    blamed: Blame = nullcontext,
) -> tuple["MethodPredictor", "MethodLearner | None"]:
    """`blamed` surrounds every call of the method's own code."""
    with _Calls(0, settings, device, torch.float32, blamed)():
        teacher = make().to(device)
    answering, learning = (_Calls(n, settings, device, precision, blamed) for n in (1, 2))
    predictor = MethodPredictor(teacher, settings, answering)
    if type(teacher).loss is Method.loss:
        return predictor, None
    if not _trained(teacher):
        raise InputError(f"method {settings.method} has a loss, but no parameter requires_grad")
    student = twin(teacher, [x for x in teacher.parameters() if not x.requires_grad])
    return predictor, MethodLearner(student, settings, learning)


def _trained(method: Method) -> dict[str, Tensor]:
    return {name: each for name, each in method.named_parameters() if each.requires_grad}


class _Calls:
    """Calls of a method's code: in its precision, and drawing numbers that the seed alone fixes."""

    def __init__(
        self,
        role: int,
        settings: Settings,
        device: torch.device,
        precision: torch.dtype,
        blamed: Blame,
    ) -> None:
        self.device, self.precision, self._blamed = device, precision, blamed
        self._seeds = np.random.default_rng([settings.seed, role])

    @contextmanager
    def __call__(self, cast: bool = True) -> Iterator[None]:
        device, cast = self.device, cast and self.precision != torch.float32
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch.autocast(device.type, self.precision) if cast else nullcontext(),
            self._blamed(),
        ):
            torch.manual_seed(self._seeds.integers(2**63))
            yield


class MethodPredictor:
    def __init__(self, teacher: Method, settings: Settings, calls: _Calls) -> None:
        self._teacher, self._calls, self._completion = teacher, calls, None
        if settings.task == "completion":
            teacher.model.static = False
            self._completion = ModelPredictor(teacher.model, calls.device, calls.precision)
        self.flat = Flat(_trained(teacher), calls.device)

    @torch.no_grad()
    def predict(self, frame: Frame) -> Prediction:
        if self._completion:
            with self._calls(cast=False):
                return self._completion.predict(frame)
        model: Any = self._teacher.model
        task, rules = TASKS[model.task], model.rules(frame.focal_px, frame.shape)
        image = unit_image(host_tensor(frame.image).to(self._calls.device))
        example = Example(image, [rules.to_input(image)], rules)
        with self._calls():
            output = self._teacher.answer(example).float()
        prediction = task.prediction(task.maps(model, output, frame.focal_px, frame.shape))
        return replace(prediction, evidence=replace(example, answer=output))


class MethodLearner:
    def __init__(self, student: Method, settings: Settings, calls: _Calls) -> None:
        self._student, self._calls, trained = student, calls, _trained(student)
        self.flat = Flat(trained, calls.device)
        self._source = self._teacher = self.flat.values.clone()
        self._descent = Descent([(trained.values(), settings.rival_lr)], precision=calls.precision)
        self.forget()

    def learn(self, frame: Frame, evidence: Any, targets_m: np.ndarray) -> Step | None:
        if not (example := self._example(frame, evidence, targets_m)):
            return None
        student, values = self._student, self.flat.values
        with self._calls():
            loss = student.loss(example)
        if loss is None:
            return Step(self._teacher, False, None)
        with self._calls(cast=False):
            taken = self._descent.step(loss)
            self._teacher = self._teacher.lerp(values, 1 - student.teacher_decay)
            if student.restore:
                restore_at_random(values, self._source, student.restore)
        return Step(self._teacher, bool(taken), None)

    def rewind(self, weights: Tensor, anchor: Tensor) -> None:
        self.flat.values.copy_(weights)
        self._teacher = weights

    def forget(self) -> None:
        self._descent.forget()
        self._student.forget()

    def set_pace(self, pace: float) -> None:
        self._descent.set_pace(pace)

    def _example(self, frame: Frame, evidence: Any, targets_m: np.ndarray) -> Example | None:
        device = self._calls.device
        sparse_m = host_tensor(np.broadcast_to(targets_m, frame.shape)).to(device)[None, None]
        if isinstance(evidence, Example):
            return replace(evidence, sparse_depth_m=sparse_m)
        if not has_targets(targets_m):
            return None
        rows = rows_in_use(targets_m, self._student.model)
        image = unit_image(host_tensor(frame.image[rows]).to(device))
        points = (x.to(device) for x in self._student.model.arrange(targets_m[None, rows], device))
        return Example(image, [image, *points], sparse_depth_m=sparse_m[..., rows, :])
