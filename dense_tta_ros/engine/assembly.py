"""From settings to the parts of a method."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from dense_tta_ros.engine.hardware import choose_precision, probe_frame
from dense_tta_ros.engine.state import fingerprint
from dense_tta_ros.errors import InputError
from dense_tta_ros.methods.adapters import DualAdapted
from dense_tta_ros.methods.baselines.cotta import Cotta
from dense_tta_ros.methods.baselines.dept import Dept
from dense_tta_ros.methods.baselines.norm import Norm
from dense_tta_ros.methods.baselines.proxytta import ProxyHeads, ProxyTta, ProxyTtaFast
from dense_tta_ros.methods.baselines.tent import Tent
from dense_tta_ros.methods.baselines.vdp import Vdp
from dense_tta_ros.methods.camera_frozen import CameraPredictor
from dense_tta_ros.methods.capr import Capr
from dense_tta_ros.methods.contract import Learner, Predictor
from dense_tta_ros.methods.frozen import ModelPredictor
from dense_tta_ros.methods.interpolate import Interpolator
from dense_tta_ros.methods.method import Method
from dense_tta_ros.methods.method_runner import run_method
from dense_tta_ros.methods.proxy import CrossAttentiveProxy
from dense_tta_ros.methods.svdp import build_svdp
from dense_tta_ros.models.camera.base import CameraModel
from dense_tta_ros.models.camera.loading import load_camera_model
from dense_tta_ros.models.camera.seeded import PREFIX
from dense_tta_ros.models.completion.checkpoint import FAMILIES, Checkpoint, load_checkpoint
from dense_tta_ros.settings import Settings
from dense_tta_ros.settings.methods import is_plain
from dense_tta_ros.user_code import UserCode

PREPARED = {"proxytta": ProxyTta, "proxytta-fast": ProxyTtaFast}  # these take a checkpoint
BASELINES: dict[str, Callable[[Any], Method]] = {
    "norm": Norm,
    "tent": Tent,
    "cotta": Cotta,
    "vdp": Vdp,
    "dept": Dept,
    **PREPARED,
}


class Parts(NamedTuple):
    predictor: Predictor
    learner: Learner | None
    precision: torch.dtype
    weights_hash: str = ""


def assemble(settings: Settings, device: torch.device) -> Parts:
    if settings.method == "interpolate":
        return Parts(Interpolator(), None, torch.float32)
    if settings.task == "completion":
        return _completion(settings, device)
    return _camera(settings, device, load_camera_model(settings))


def load_completion(name: str) -> Checkpoint:
    """A seeded model comes with a proxy and heads that are as random as itself."""
    if not (name.startswith(PREFIX) and (family := FAMILIES.get(name.removeprefix(PREFIX)))):
        return load_checkpoint(name)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = family().eval()
        proxy = CrossAttentiveProxy(model.image_channels, model.depth_channels)
        return Checkpoint(
            model, proxy.state_dict(), ProxyHeads(model.bottleneck_channels).state_dict()
        )


def _completion(settings: Settings, device: torch.device) -> Parts:
    checkpoint = load_completion(settings.model)
    model = checkpoint.model
    model.static &= settings.cuda_graphs
    name = fingerprint(model.state_dict().values())
    precision = choose_precision(settings, device, lambda x: ModelPredictor(model, device, x))
    if settings.method == "frozen":
        return Parts(ModelPredictor(model, device, precision), None, precision, name)
    if is_plain(settings.task, settings.method):
        given = checkpoint if settings.method in PREPARED else model
        model.to(device).requires_grad_(False)
        return Parts(*_plain(given, settings, device, precision), precision, name)
    predictor = ModelPredictor(DualAdapted(checkpoint), device, precision)
    learner = Capr(checkpoint, settings, device)
    return Parts(predictor, learner, precision, name)


def _camera(settings: Settings, device: torch.device, model: CameraModel) -> Parts:
    model.static &= settings.cuda_graphs or device.type == "cpu"
    probe = model.shrunk()
    name = fingerprint(model.state_dict().values())
    try:
        CameraPredictor(probe, device, torch.float32).predict(probe_frame())
    except (RuntimeError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"model {settings.model} fails on a test image: {reason}") from None
    precision = choose_precision(settings, device, lambda x: CameraPredictor(probe, device, x))
    if settings.method == "frozen":
        model.store_fixed_weights(precision)
        return Parts(CameraPredictor(model, device, precision), None, precision, name)
    if is_plain(settings.task, settings.method):
        return Parts(*_plain(model.to(device), settings, device, precision), precision, name)
    return Parts(*build_svdp(model, settings, device, precision), precision, name)


def _plain(
    model: Any, settings: Settings, device: torch.device, precision: torch.dtype
) -> tuple[Predictor, Learner | None]:
    if not (code := UserCode.named(settings.method)):
        return run_method(partial(BASELINES[settings.method], model), settings, device, precision)
    kind = code.load()
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"{code} must be a subclass of dense_tta_ros.methods.method.Method")
    return run_method(partial(kind, model), settings, device, precision, code.blamed)
