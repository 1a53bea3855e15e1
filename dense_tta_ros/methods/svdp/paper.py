"""SVDP as published. docs/methods.md says where the paper and its authors' code differ."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dense_tta_ros.methods.method import Example, Update
from dense_tta_ros.methods.optimiser import Optimiser
from dense_tta_ros.methods.svdp.base import Prompted
from dense_tta_ros.methods.svdp.dropout import uncertainty_map
from dense_tta_ros.methods.svdp.prompt import place
from dense_tta_ros.methods.views import is_sure, pooled, view_outputs
from dense_tta_ros.models.camera.base import CameraModel
from dense_tta_ros.models.layers import resized
from dense_tta_ros.runtime.flat import twin
from dense_tta_ros.settings.methods import SvdpSettings


class SvdpPaper(Prompted):
    """The teacher answers from 14 prompted views, and the student learns that from one."""

    def __init__(self, model: CameraModel, settings: SvdpSettings, seed: int) -> None:
        super().__init__(model, settings, seed)
        self.source = twin(model, ())

    def answer(self, example: Example) -> Tensor:
        settings, (values,) = self.settings, example.inputs
        shape, count = example.preprocessing.padded_shape(example.shape), self.prompt.rows(values)

        # The prompt goes where the teacher's draws under dropout differ most (Eq. 2).
        uncertainty = ranking = values.new_zeros(1, 1)
        if settings.needs_dropout:
            per_pixel = settings.dropout_pass or settings.ensemble
            uncertainty = ranking = uncertainty_map(
                self.model, lambda: self.model(values), example.generator, per_pixel, shape
            )
        if settings.placement == "random":
            ranking = torch.rand(
                values.shape[2:], generator=example.generator, device=values.device
            )
        example.notes.update(uncertainty=uncertainty, pixels=place(ranking, values, count))

        def prompted(scale: float) -> Tensor:
            view = example.input_at(scale)
            return self.prompt(view, place(ranking, view, count))  # Eq. 1

        if not settings.ensemble:
            return self.model(prompted(1))
        sure = is_sure(self.meaning, self.source(values), shape, settings.confidence)
        return pooled(self.meaning, view_outputs(self.meaning, self.model, prompted, shape), sure)

    def take_step(self, example: Example, *optimisers: Optimiser) -> Update | None:
        inputs = (*example.inputs, example.notes["pixels"], example.answer)
        (taken,) = optimisers[0].minimise(self.objective, *inputs)
        return self.mean_teacher(example.notes["uncertainty"]) if taken else None

    def objective(self, values: Tensor, pixels: Tensor, label: Tensor) -> Sequence[Tensor]:
        output = resized(self.model(self.prompt(values, pixels)), label.shape)
        return [self.meaning.disagreement(output, label, self.settings.balance)]  # Eq. 6
