"""A camera model with what SVDP learns beside its weights."""

from torch import Tensor, nn

from dense_tta_ros.errors import InputError
from dense_tta_ros.methods.prompt import SparsePrompt
from dense_tta_ros.models.camera.base import CameraModel
from dense_tta_ros.models.files import Weights
from dense_tta_ros.runtime.flat import Flat, twin
from dense_tta_ros.settings.methods import SvdpSettings


class Prompted(nn.Module):
    log_scale: Tensor  # of depth, from LiDAR

    def __init__(self, model: CameraModel, prompt: SparsePrompt, settings: SvdpSettings) -> None:
        super().__init__()
        self.model, self.prompt, self._settings = model, prompt, settings
        self.register_buffer("log_scale", prompt.table.new_zeros(()))
        self.requires_grad_(False)
        if not self.trained():
            raise InputError(
                "the model has no bias, normalisation or head: set svdp.trained to all"
            )

    @property
    def head(self) -> nn.Module | None:
        """The part that can run alone on an answer's features. An ensemble has no one set."""
        return None if self._settings.ensemble else self.model.head

    def trained(self) -> Weights:
        """Return the weights of the model that learn."""
        return {
            name: each
            for name, each in self.model.named_parameters("model")
            if self._settings.trained == "all" or each.ndim == 1 or "head" in name
        }

    def copy(self, *shared: Tensor) -> tuple["Prompted", Flat]:
        """Return a twin, which has in common what never learns, and all that it does learn."""
        trained = self.trained()
        fixed = [x for name, x in self.model.named_parameters("model") if name not in trained]
        other = twin(self, [*fixed, *shared])
        learnt = {"prompt.table": other.prompt.table, "log_scale": other.log_scale}
        return other, Flat(other.trained() | learnt, self.log_scale.device)
