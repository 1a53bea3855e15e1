"""SVDP's teacher, which answers. Its answer is also the student's label."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.methods import dropout
from dense_tta_ros.methods.ensemble import ensemble
from dense_tta_ros.methods.haze import HazeStatistics
from dense_tta_ros.methods.inputs import image_tensor, in_precision
from dense_tta_ros.methods.losses import resized
from dense_tta_ros.methods.prompt import SparsePrompt, place
from dense_tta_ros.methods.statistics import BlendedStatistics
from dense_tta_ros.methods.tasks import TASKS
from dense_tta_ros.models.camera_model import CameraModel
from dense_tta_ros.models.files import Weights
from dense_tta_ros.settings import SvdpSettings

LIVE_DRAW_CELLS = 8_000  # draws in the answering pass are thinned to about this many


class Prompted(nn.Module):
    """A copy of a model, with what SVDP learns beside its weights."""

    log_scale: Tensor

    def __init__(self, model: CameraModel, prompt: SparsePrompt) -> None:
        super().__init__()
        self.model, self.prompt = copy.deepcopy(model), copy.deepcopy(prompt)
        self.register_buffer("log_scale", prompt.table.new_zeros(()))  # of depth, from LiDAR


class Lesson(NamedTuple):
    """What the student needs of an answer.

    Attributes:
        values: the (1, 3, h, w) input with no prompt.
        pixels: where the prompt was put.
        label: the teacher's output.
        uncertainty: the mean variance under dropout (Eq. 4).
        statistics: the normalisation statistics that the teacher used.
        shift: how far the stream's statistics are from the source's.
        features: the inputs of the model's head, if it has one that runs alone.
    """

    values: Tensor
    pixels: Tensor
    label: Tensor
    uncertainty: Tensor
    statistics: Weights
    shift: Tensor
    features: tuple[Tensor, ...]


class SvdpTeacher:
    def __init__(
        self, source: Prompted, settings: SvdpSettings, bf16: bool, generator: torch.Generator
    ) -> None:
        self._settings, self._generator = settings, generator
        teacher = copy.deepcopy(source).requires_grad_(False)
        self._model, self._prompt, self._log_scale = (
            teacher.model,
            teacher.prompt,
            teacher.log_scale,
        )
        self._state = teacher.state_dict()
        self._task = TASKS[self._model.task]
        self._statistics = BlendedStatistics(self._model, settings.stream_statistics)
        self._run, self._run_source = (in_precision(x.model, bf16) for x in (teacher, source))
        self._run_draws = in_precision(self._draws, bf16)
        self._uncertainty = torch.zeros(1, 1, device=generator.device)
        self._own_pass = settings.dropout_pass or settings.ensemble
        self._haze = HazeStatistics()
        self._features: tuple[Tensor, ...] = ()
        if self._model.head and not settings.ensemble:
            self._model.head.register_forward_pre_hook(self._keep_features)

    def load(self, weights: Weights) -> None:
        torch._foreach_copy_([self._state[name] for name in weights], list(weights.values()))

    @torch.no_grad()
    def predict(self, frame: Frame) -> Prediction:
        settings, preprocessing = self._settings, self._model.rules(frame.focal_px, frame.shape)
        image = image_tensor(frame.image, self._generator.device)
        changed = self._haze.observe(image)
        if settings.stream_statistics or settings.min_shift:
            self._statistics.next_frame(afresh=changed)
        if settings.dehaze:
            image = self._haze.clear(image)
        values, shape = preprocessing.to_input(image), preprocessing.padded_shape(frame.shape)
        if settings.needs_dropout and self._own_pass:
            draws = self._run_draws(values)[1:].split(1)
            self._measure(resized(draw, shape) for draw in draws)

        count = self._prompt.rows(preprocessing.input_shape(frame.shape))
        ranking = self._uncertainty
        if settings.placement == "random":
            ranking = torch.rand(values.shape[2:], generator=self._generator, device=image.device)
        pixels = place(ranking, (values.shape[2], values.shape[3]), count)

        def prompted(scale: float) -> Tensor:
            if scale == 1:
                return self._prompt(values, pixels)
            size = preprocessing.input_shape(frame.shape, scale)
            return self._prompt(preprocessing.to_input(image, scale), place(ranking, size, count))

        if settings.ensemble:
            plain, pooled = ensemble(self._task, self._run, prompted, shape)
            confidence = 1 - self._task.doubt(resized(self._run_source(values), shape))
            label = torch.where(confidence > settings.confidence, plain, pooled)
        elif settings.needs_dropout and not self._own_pass:
            label, *draws = self._run_draws(prompted(1)).split(1)
            step = max(1, round((label[0, 0].numel() / LIVE_DRAW_CELLS) ** 0.5))
            self._measure(draw[..., ::step, ::step] for draw in draws)
            label = label.clone()
        else:
            label = self._run(prompted(1))

        lesson = Lesson(
            values,
            pixels,
            label,
            self._uncertainty.mean(),
            self._statistics.snapshot(),
            self._statistics.shift(),
            self._features,
        )
        answer = self._task.zoomed(label, self._log_scale)
        return replace(self._task.prediction(self._model, answer, frame), evidence=lesson)

    def _keep_features(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._features = inputs

    def _draws(self, values: Tensor) -> Tensor:
        return dropout.with_draws(self._model, values, self._generator, per_pixel=self._own_pass)

    def _measure(self, draws: Iterable[Tensor]) -> None:
        self._uncertainty = dropout.variance(map(self._task.opinion, draws))
