"""The checkpoints of MSG-CHN's, NLSPN's and CostDCNet's authors, which are pickles.

They are read only by torch's restricted loader, which builds tensors and plain values.
"""

import argparse
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from dense_tta_ros.errors import InputError
from dense_tta_ros.models.completion import costdcnet, nlspn
from dense_tta_ros.models.completion.msg_chn import MsgChn
from dense_tta_ros.models.files import ModelFile, Weights, check_finite

# Before this, a file can make even that loader run code: CVE-2025-32434 and CVE-2026-24747.
SAFE_TORCH = "2.10"
ZIP, PICKLE = b"PK\x03\x04", b"\x80\x02\x8a\x0a"  # how torch's two formats begin
COSTDCNET_FILES = ("enc2d.pth", "enc3d.pth", "unet3d.pth")
COSTDCNET_RENAMES = {
    r"\.(maxpool_conv\.1\.|conv\.)?double_conv\.": ".",
    r"\.bn\.": ".",
    r"\.norm3\.": ".downsample.1.",  # one layer, saved under two names
    r"(?<=\.block\d)\.0\.": ".",
    r"^enc3d\.conv2\.kernel": "enc3d.projection",
}
NLSPN_CONSTANTS = ("prop_layer.w", "prop_layer.b", "prop_layer.w_conf")
NLSPN_FORM = {"prop_time": nlspn.STEPS, "affinity": "TGASS"}  # which the weights do not show


def is_published(path: Path) -> bool:
    if not path.is_file():
        return path.is_dir()
    with path.open("rb") as file:
        return file.read(len(ZIP)) in (ZIP, PICKLE)


def read_published(path: Path) -> ModelFile:
    """Tell the architecture by the keys, and name the weights as our classes do."""
    kind, weights = _costdcnet(path) if path.is_dir() else _single_file(path)
    check_finite(weights, path)
    return ModelFile(kind.__name__, weights, {}, {})


def _single_file(path: Path) -> tuple[type, Weights]:
    saved = _unpickled(path)
    weights = _weights(saved.get("net", saved) if isinstance(saved, dict) else saved, path)
    if "rgb_encoder.init.0.weight" in weights:
        return MsgChn, weights
    if "prop_layer.conv_offset_aff.weight" in weights:
        return nlspn.Nlspn, _nlspn(weights, saved.get("args"), path)
    if path.name in COSTDCNET_FILES:
        raise InputError(f"{path} is a third of CostDCNet: name its folder, {path.parent}")
    raise InputError(f"model file {path} is a pickle, but no checkpoint of MSG-CHN or NLSPN")


def _nlspn(weights: Weights, options: Any, path: Path) -> Weights:
    """A file from before the option `legacy` existed is read as the released weights must be."""
    for name, value in NLSPN_FORM.items():
        if (found := getattr(options, name, value)) != value:
            raise InputError(f"model file {path} is NLSPN with {name} {found!r}, not {value!r}")
    legacy = bool(getattr(options, "legacy", True))
    preserve = not hasattr(options, "legacy") or bool(getattr(options, "preserve_input", True))
    return {key: each for key, each in weights.items() if key not in NLSPN_CONSTANTS} | {
        "prop_layer.legacy": torch.tensor(float(legacy)),
        "prop_layer.preserve_input": torch.tensor(float(preserve)),
    }


def _costdcnet(folder: Path) -> tuple[type, Weights]:
    if missing := [name for name in COSTDCNET_FILES if not (folder / name).is_file()]:
        raise InputError(
            f"a folder as a completion model must hold CostDCNet's {', '.join(COSTDCNET_FILES)}, "
            f"and {folder} lacks {', '.join(missing)}"
        )
    weights = {"range_m": torch.tensor(costdcnet.NYU_RANGE_M)}
    for path in (folder / name for name in COSTDCNET_FILES):
        for key, each in _weights(_unpickled(path), path).items():
            name = f"{path.stem}.{key}"
            for theirs, ours in COSTDCNET_RENAMES.items():
                name = re.sub(theirs, ours, name)
            weights[name] = each
    return costdcnet.CostDcNet, weights


def _weights(saved: Any, path: Path) -> Weights:
    """Take off the prefix that a wrapper for several GPUs leaves."""
    if not isinstance(saved, dict):
        raise InputError(f"model file {path} holds no dict of weights")
    return {str(x).removeprefix("module."): y for x, y in saved.items() if isinstance(y, Tensor)}


def _unpickled(path: Path) -> Any:
    if TorchVersion(torch.__version__) < SAFE_TORCH:
        raise InputError(
            f"model file {path} is a pickle, which torch {torch.__version__} cannot read safely: "
            f"run `dense-tta prepare` on it with torch {SAFE_TORCH} or later, and use that file"
        )
    with path.open("rb") as file, torch.serialization.safe_globals([argparse.Namespace]):
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged pickle can raise nearly anything
            # Not torch's own words, which advise turning the restriction off.
            named = re.search(r"GLOBAL ([\w.]+)", str(error))
            cause = f"asks to run {named[1]}" if named else "is damaged, or holds more than weights"
            raise InputError(f"model file {path} {cause}, and is not loaded") from None
