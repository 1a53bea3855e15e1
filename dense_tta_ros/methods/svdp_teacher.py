"""SVDP's teacher, which answers. Its answer is also the student's label."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dense_tta_ros.frame import Frame, Prediction
from dense_tta_ros.methods import dropout
from dense_tta_ros.methods.ensemble import ensemble
from dense_tta_ros.methods.haze import HazeStatistics
from dense_tta_ros.methods.inputs import host_tensor, in_precision, unit_image
from dense_tta_ros.methods.prompt import place
from dense_tta_ros.methods.prompted import Prompted
from dense_tta_ros.methods.statistics import BlendedStatistics
from dense_tta_ros.methods.tasks import TASKS
from dense_tta_ros.models.layers import resized
from dense_tta_ros.runtime.graphs import Replayed
from dense_tta_ros.settings.methods import SvdpSettings


class Lesson(NamedTuple):
    """What the student needs of an answer.

    Attributes:
        values: the (1, 3, h, w) input with no prompt.
        pixels: where the prompt was put.
        label: the teacher's output.
        uncertainty: the mean variance under dropout (Eq. 4).
        statistics: the normalisation statistics that the teacher used.
        shift: how far the stream's statistics are from the source's.
        features: the inputs of the model's head, if LiDAR may teach that alone.
    """

    values: Tensor
    pixels: Tensor
    label: Tensor
    uncertainty: Tensor
    statistics: Tensor
    shift: float
    features: Sequence[Tensor]


class SvdpTeacher:
    def __init__(
        self,
        source: Prompted,
        settings: SvdpSettings,
        precision: torch.dtype,
        generator: torch.Generator,
    ) -> None:
        self._settings, self._generator, device = settings, generator, generator.device
        teacher, self.flat = source.copy()
        self._model, self._prompt = teacher.model, teacher.prompt
        self._log_scale, self._task = teacher.log_scale, TASKS[self._model.task]
        self._statistics = BlendedStatistics(self._model, settings.stream_statistics, device)
        self._haze = HazeStatistics(device)
        self._run, self._run_source = (in_precision(x.model, precision) for x in (teacher, source))
        self._run_draws = in_precision(self._draws, precision)
        self._own_pass = settings.dropout_pass or settings.ensemble
        self._uncertainty = torch.zeros(1, 1, device=device)
        self._features: Sequence[Tensor] = ()
        if teacher.head and self._model.task == "depth":
            teacher.head.register_forward_pre_hook(self._keep_features)
        self._replayed_answer = Replayed(self._answer, device, self._model.static, generator)

    @torch.no_grad()
    def predict(self, frame: Frame) -> Prediction:
        outputs = self._replayed_answer(host_tensor(frame.image), frame.focal_px, self._uncertainty)
        self._uncertainty, values, pixels, label, statistics, shift, *rest = outputs
        maps, features = rest[: self._task.MAPS], rest[self._task.MAPS :]
        uncertainty = self._uncertainty.mean()
        lesson = Lesson(values, pixels, label, uncertainty, statistics, float(shift), features)
        return replace(self._task.prediction(maps), evidence=lesson)

    def _answer(self, image: Tensor, focal_px: float, uncertainty: Tensor) -> Sequence[Tensor]:
        """Take the (h, w) uncertainty of the frame before. Returns what `predict` unpacks."""
        settings, image_shape = self._settings, (image.shape[0], image.shape[1])
        preprocessing, image = self._model.rules(focal_px, image_shape), unit_image(image)
        changed = self._haze.observe(image)
        if settings.stream_statistics or settings.min_shift:
            self._statistics.next_frame(afresh=changed)
        if settings.dehaze:
            image = self._haze.clear(image)
        values, shape = preprocessing.to_input(image), preprocessing.padded_shape(image_shape)
        if settings.needs_dropout and self._own_pass:
            draws = self._run_draws(values)[1].split(1)
            uncertainty = self._variance(resized(draw, shape) for draw in draws)

        count = self._prompt.rows(preprocessing.input_shape(image_shape))
        ranking = uncertainty
        if settings.placement == "random":
            ranking = torch.rand(values.shape[2:], generator=self._generator, device=image.device)
        pixels = place(ranking, (values.shape[2], values.shape[3]), count)

        def prompted(scale: float) -> Tensor:
            if scale == 1:
                return self._prompt(values, pixels)
            size = preprocessing.input_shape(image_shape, scale)
            return self._prompt(preprocessing.to_input(image, scale), place(ranking, size, count))

        if settings.ensemble:
            source = self._run_source(values)
            label = ensemble(self._task, self._run, prompted, shape, source, settings.confidence)
        elif settings.needs_dropout and not self._own_pass:
            label, drawn = self._run_draws(prompted(1))
            uncertainty = self._variance(drawn.contiguous().split(1))
        else:
            label = self._run(prompted(1))

        answer = self._task.zoomed(label, self._log_scale)
        maps = self._task.maps(self._model, answer, focal_px, image_shape)
        statistics, shift = self._statistics.running.values.clone(), self._statistics.shift()
        return uncertainty, values, pixels, label, statistics, shift, *maps, *self._features

    def _keep_features(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._features = inputs

    def _draws(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return dropout.with_draws(self._model, values, self._generator, per_pixel=self._own_pass)

    def _variance(self, draws: Iterable[Tensor]) -> Tensor:
        return dropout.variance(map(self._task.opinion, draws)).nan_to_num(0, 0, 0)
