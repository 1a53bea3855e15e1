"""What the two forms of SVDP share: a model with a sparse prompt, of which some weights learn."""

import torch
from torch import Tensor

from dense_tta_ros.errors import InputError
from dense_tta_ros.methods.method import Method, Update, generator_for
from dense_tta_ros.methods.optimiser import Optimiser
from dense_tta_ros.methods.svdp.dropout import check_draws
from dense_tta_ros.methods.svdp.prompt import SparsePrompt
from dense_tta_ros.models.camera.base import CameraModel
from dense_tta_ros.runtime.flat import Weights
from dense_tta_ros.settings.methods import SvdpSettings

PROMPT = "prompt.table"


class Prompted(Method):
    log_scale: Tensor  # of depth, from LiDAR

    def __init__(self, model: CameraModel, settings: SvdpSettings, seed: int) -> None:
        super().__init__(model)
        self.settings, self.meaning = settings, model.meaning
        self.dehaze, self.stream_statistics = settings.dehaze, settings.stream_statistics
        generator = generator_for(torch.device("cpu"), seed)
        self.prompt = SparsePrompt(settings.prompt_share, settings.prompt_spread, generator)
        self.register_buffer("log_scale", torch.zeros(()))
        self.head_only = settings.trained == "head" and bool(model.network.head_layers())
        if not self.trained():
            raise InputError(
                "the model has no bias, normalisation or head: set svdp.trained to all"
            )
        if settings.needs_dropout:
            check_draws(model)

    def head_weights(self) -> list[Tensor]:
        return [x for layer in self.model.network.head_layers() for x in layer.parameters()]

    def trained(self) -> Weights:
        """Return the weights of the model that learn."""
        named = dict(self.model.named_parameters("model"))
        if self.head_only:
            head = {*self.head_weights()}
            return {name: each for name, each in named.items() if each in head}
        everything = self.settings.trained == "all"
        return {x: y for x, y in named.items() if everything or y.ndim == 1 or "head" in x}

    def learnt_weights(self) -> Weights:
        return self.trained() | {PROMPT: self.prompt.table, "log_scale": self.log_scale}

    def is_restored(self, name: str) -> bool:
        return name.endswith(("weight", "bias"))

    def make_optimisers(self, rate: float) -> list[Optimiser]:
        own = self.settings
        groups: list = [(self.trained().values(), own.lr), ([self.prompt.table], own.prompt_lr)]
        return [Optimiser(groups, static=self.model.network.static)]

    def corrected(self, output: Tensor) -> Tensor:
        return self.meaning.zoomed(output, self.log_scale)

    def mean_teacher(self, uncertainty: Tensor) -> Update:
        """The teacher follows the student (Eq. 3), and its prompt faster when in doubt (Eq. 5)."""
        own = self.settings
        prompt_decay = (own.teacher_decay - own.prompt_updating * uncertainty.mean()).clamp(min=0)
        return Update(own.teacher_decay, own.restore, {PROMPT: prompt_decay})
