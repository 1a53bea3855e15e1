"""A user's own PyTorch model, from `FILE.py:FUNCTION`. docs/models.md has the contract."""

import importlib.util
import sys
import traceback
from pathlib import Path

from torch import Tensor, nn

from dense_tta_ros.errors import InputError
from dense_tta_ros.models.camera_model import CameraModel, from_metres
from dense_tta_ros.models.preprocessing import Preprocessing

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


def load_user_model(task: str, file: str, function: str) -> CameraModel:
    path = Path(file).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(f"dense_tta_user_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"model file {path} does not exist")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # for the modules beside it
    try:
        spec.loader.exec_module(module)
        model = getattr(module, function)()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" at line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(f"{path}:{function} failed{''.join(lines[-1:])}: {error!r}") from None
    if not isinstance(model, nn.Module):
        raise InputError(f"{path}:{function} must return a torch.nn.Module, not {type(model)}")
    preprocessing = Preprocessing(multiple=getattr(model, "size_multiple", SIZE_MULTIPLE))
    return CameraModel(task, _Network(task, model), preprocessing, getattr(model, "focal_px", 0))
