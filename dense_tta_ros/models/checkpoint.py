"""Model files: safetensors, so that loading one runs no code."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from dense_tta_ros.errors import InputError
from dense_tta_ros.models.contract import CompletionModel
from dense_tta_ros.models.plane_net import PlaneNet

FORMAT, VERSION = "dense_tta_ros.model", "1"
PACKAGED = Path(__file__).parent / "weights" / "completion.safetensors"
ARCHITECTURES = {"PlaneNet": PlaneNet}

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    """A model, and the weights of CAPR's proxy if it has been prepared."""

    model: CompletionModel
    proxy: Weights = field(default_factory=dict)


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Write the file whole, or leave an earlier one as it was."""
    parts = {"model": checkpoint.model.state_dict(), "proxy": checkpoint.proxy}
    tensors = {
        f"{part}.{name}": tensor.detach().cpu().contiguous()
        for part, weights in parts.items()
        for name, tensor in weights.items()
    }
    metadata = {
        "format": FORMAT,
        "version": VERSION,
        "architecture": type(checkpoint.model).__name__,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(save(tensors, metadata))
    draft.replace(path)


def load_checkpoint(name: str) -> Checkpoint:
    """Load a model file in eval mode. An empty name means the packaged model."""
    path = Path(name).expanduser() if name else PACKAGED
    if not path.is_file():
        raise InputError(f"model file {path} does not exist")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"model file {path} is not safetensors: {error}") from None
    if metadata.get("format") != FORMAT:
        raise InputError(f"model file {path} was not made by `dense-tta train`")
    if metadata.get("version") != VERSION or metadata.get("architecture") not in ARCHITECTURES:
        raise InputError(f"model file {path} is from a newer release: {metadata}")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"model file {path} holds weights that are not finite")

    def part(prefix: str) -> Weights:
        return {
            key.removeprefix(prefix): value
            for key, value in tensors.items()
            if key.startswith(prefix)
        }

    model = ARCHITECTURES[metadata["architecture"]]()
    restore(model, part("model."))
    return Checkpoint(model.eval(), part("proxy."))


def restore(module: nn.Module, weights: Weights) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError:
        raise InputError(f"the model file's weights do not fit {type(module).__name__}") from None
