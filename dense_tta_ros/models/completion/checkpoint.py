"""A completion model and its proxy, to and from a model file."""

from dataclasses import dataclass, field
from pathlib import Path

from dense_tta_ros.errors import InputError
from dense_tta_ros.models.completion.base import CompletionModel
from dense_tta_ros.models.completion.costdcnet import CostDcNet
from dense_tta_ros.models.completion.msg_chn import MsgChn
from dense_tta_ros.models.completion.nlspn import Nlspn
from dense_tta_ros.models.completion.plane_net import PlaneNet
from dense_tta_ros.models.completion.published import is_published, read_published
from dense_tta_ros.models.files import (
    ModelFile,
    Weights,
    read_model_file,
    restore,
    write_model_file,
)
from dense_tta_ros.tasks import COMPLETION

FAMILIES: dict[str, type[CompletionModel]] = {
    "planenet": PlaneNet,
    "msg-chn": MsgChn,
    "nlspn": Nlspn,
    "costdcnet": CostDcNet,
}


@dataclass(frozen=True)
class Checkpoint:
    """A model, and if it has been prepared, CAPR's proxy and ProxyTTA's heads."""

    model: CompletionModel
    proxy: Weights = field(default_factory=dict)
    heads: Weights = field(default_factory=dict)


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    model = checkpoint.model
    parts = (model.state_dict(), checkpoint.proxy, checkpoint.heads)
    write_model_file(ModelFile(type(model).__name__, *parts), path)


def load_checkpoint(name: str) -> Checkpoint:
    """Load our model file or an author's, in eval mode. An empty name means the packaged model."""
    path = Path(name).expanduser()
    if name.lower() in FAMILIES and not path.exists():
        raise InputError(
            f"model {name} is an architecture, with no weights: name its checkpoint, or a file "
            f"from `dense-tta train --model {name}`"
        )
    published = name and is_published(path)
    parts = read_published(path) if published else read_model_file(COMPLETION, name)
    model = next(kind for kind in FAMILIES.values() if kind.__name__ == parts.architecture)()
    restore(model, parts.model)
    return Checkpoint(model.eval(), parts.proxy, parts.heads)
