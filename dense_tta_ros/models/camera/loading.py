"""From the setting `model` to a segmentation or depth model."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from dense_tta_ros.errors import InputError
from dense_tta_ros.models.camera import dino, seeded
from dense_tta_ros.models.camera.base import CameraModel
from dense_tta_ros.models.camera.hub_models import load_hub_model, segformer_model
from dense_tta_ros.models.camera.user_model import load_user_model
from dense_tta_ros.models.files import read_model_file, restore
from dense_tta_ros.settings import Settings
from dense_tta_ros.user_code import UserCode

HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(?<!\.safetensors)(@.+)?")


def load_camera_model(settings: Settings) -> CameraModel:
    """Load it on the CPU, in eval mode and with no weight trainable."""
    task, name = settings.task, settings.model
    path = Path(name).expanduser()
    if code := UserCode.named(name, "build"):
        model = load_user_model(task, code)
    elif name.startswith(seeded.PREFIX):
        network = seeded.seeded_network(kind := name.removeprefix(seeded.PREFIX), task)
        model = _on_dino(task, "", network) if kind == seeded.DINO else segformer_model(network)
    elif not name or path.is_file():
        model = _on_dino(task, name)
    elif path.is_dir() or HUB_ID.fullmatch(name):
        model = load_hub_model(task, name, settings.source_camera)
    else:
        raise InputError(f"model {name} is no file or folder here, and no hub id (OWNER/NAME)")
    if settings.input_size:
        width, height = map(int, settings.input_size.split("x"))
        model.preprocessing = replace(model.preprocessing, size=(height, width), fit="area")
        model.pixel_range = None
    return model.eval().requires_grad_(False)


def _on_dino(task: str, name: str, backbone: Any = None) -> CameraModel:
    head = read_model_file(task, name).model
    network = dino.DinoNetwork(task, backbone or dino.load_backbone())
    restore(network.head, head)
    model = CameraModel(task, network, dino.PREPROCESSING, dino.FOCAL_PX)
    model.pixel_range, model.static = dino.DEPTH_PIXELS if task == "depth" else None, True
    return model
