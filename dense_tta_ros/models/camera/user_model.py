"""A user's own PyTorch model, from `FILE.py:FUNCTION`. docs/models.md has the contract."""

from torch import Tensor, nn

from dense_tta_ros.errors import InputError
from dense_tta_ros.models.camera.base import CameraModel, from_metres
from dense_tta_ros.models.camera.preprocessing import Preprocessing
from dense_tta_ros.user_code import UserCode

SIZE_MULTIPLE = 32


class _Network(nn.Module):
    """Gives the user's model plain RGB, whatever the methods add to the normalised image."""

    def __init__(self, task: str, model: nn.Module) -> None:
        super().__init__()
        self.task, self.model = task, model

    def forward(self, values: Tensor) -> Tensor:
        mean, std = values.new_tensor([Preprocessing.mean, Preprocessing.std])[..., None, None]
        output = self.model((values * std + mean).contiguous())
        if not isinstance(output, Tensor):
            raise InputError(f"the model must return one tensor, not a {type(output).__name__}")
        return from_metres(output) if self.task == "depth" else output


def load_user_model(task: str, code: UserCode) -> CameraModel:
    build = code.load()
    with code.blamed():
        model = build()
    if not isinstance(model, nn.Module):
        raise InputError(f"{code} must return a torch.nn.Module, not {type(model)}")
    preprocessing = Preprocessing(multiple=getattr(model, "size_multiple", SIZE_MULTIPLE))
    return CameraModel(task, _Network(task, model), preprocessing, getattr(model, "focal_px", 0))
