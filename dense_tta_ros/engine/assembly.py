"""From settings to the parts of a method."""

from typing import NamedTuple

import torch

from dense_tta_ros.engine.hardware import probe_frame, use_bf16
from dense_tta_ros.errors import InputError
from dense_tta_ros.methods.adapters import DualAdapted
from dense_tta_ros.methods.camera_frozen import CameraPredictor
from dense_tta_ros.methods.capr import Capr
from dense_tta_ros.methods.contract import Learner, Predictor
from dense_tta_ros.methods.frozen import ModelPredictor
from dense_tta_ros.methods.interpolate import Interpolator
from dense_tta_ros.methods.svdp import build_svdp
from dense_tta_ros.models.checkpoint import load_checkpoint
from dense_tta_ros.models.loading import load_camera_model
from dense_tta_ros.settings import Settings


class Parts(NamedTuple):
    predictor: Predictor
    learner: Learner | None
    bf16: bool


def assemble(settings: Settings, device: torch.device) -> Parts:
    if settings.method == "interpolate":
        return Parts(Interpolator(), None, False)
    return (_completion if settings.task == "completion" else _camera)(settings, device)


def _completion(settings: Settings, device: torch.device) -> Parts:
    checkpoint = load_checkpoint(settings.model)
    bf16 = use_bf16(settings, device, lambda bf16: ModelPredictor(checkpoint.model, device, bf16))
    if settings.method == "frozen":
        return Parts(ModelPredictor(checkpoint.model, device, bf16), None, bf16)
    learner = Capr(checkpoint, settings.capr, device, settings.seed)
    return Parts(ModelPredictor(DualAdapted(checkpoint.model), device, bf16), learner, bf16)


def _camera(settings: Settings, device: torch.device) -> Parts:
    model = load_camera_model(settings)
    probe = model.shrunk()
    try:
        CameraPredictor(probe, device, False).predict(probe_frame())
    except (RuntimeError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"model {settings.model} fails on a test image: {reason}") from None
    bf16 = use_bf16(settings, device, lambda bf16: CameraPredictor(probe, device, bf16))
    if settings.method == "frozen":
        return Parts(CameraPredictor(model, device, bf16), None, bf16)
    return Parts(*build_svdp(model, settings.svdp, device, bf16, settings.seed), bf16)
