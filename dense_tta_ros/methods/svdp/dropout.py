"""Monte Carlo dropout before a model's last layer, at the cost of one pass through the rest."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from dense_tta_ros.errors import InputError
from dense_tta_ros.models.camera.base import CameraModel
from dense_tta_ros.models.camera.preprocessing import Shape
from dense_tta_ros.models.layers import hooked, resized

DRAWS = 10
RATE = 0.5
LIVE_CELLS = 8_000


def uncertainty_map(
    model: CameraModel,
    run: Callable[[], Tensor],
    generator: torch.Generator,
    per_pixel: bool,
    shape: Shape | None = None,
) -> Tensor:
    """Return the (h, w) variance of the draws, each resampled to `shape` if that is given."""
    drawn = draws(model, run, generator, per_pixel).float().contiguous().split(1)
    opinions = (model.meaning.opinion(resized(each, shape or each.shape)) for each in drawn)
    return variance(opinions).nan_to_num(0, 0, 0)


def draws(
    model: nn.Module, run: Callable[[], Tensor], generator: torch.Generator, per_pixel: bool
) -> Tensor:
    """Return a batch of DRAWS outputs with dropout. `run` gives the model's for one input.

    Without `per_pixel`, a draw drops whole channels: far fewer random numbers, and for a 1x1
    convolution the same distribution at each pixel. Those draws are thinned to about LIVE_CELLS.
    """
    early: list[Tensor] = []

    def add_draws(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if getattr(layer, "ends_model", False) and not per_pixel:
            early.append(_drawn(layer, _thinned(inputs[0]), generator, per_pixel))
            return output
        return torch.cat([output, _drawn(layer, inputs[0], generator, per_pixel)])

    with hooked(_last_layers(model), add_draws):
        outputs = run()
    if early:
        return early[0]
    return outputs[1:] if per_pixel else _thinned(outputs[1:])


def _thinned(maps: Tensor) -> Tensor:
    step = max(1, round((maps[0, 0].numel() / LIVE_CELLS) ** 0.5))
    return maps[..., ::step, ::step].clone()  # which keeps the order of the axes in memory


def _drawn(
    layer: nn.Module, features: Tensor, generator: torch.Generator, per_pixel: bool
) -> Tensor:
    whole = per_pixel or isinstance(layer, nn.Linear)
    shape = features.shape if whole else (*features.shape[:2], 1, 1)

    def kept(shape: tuple[int, ...]) -> Tensor:
        chances = torch.rand(shape, generator=generator, device=features.device)
        return chances.ge_(RATE).div_(1 - RATE).to(features.dtype)

    if not whole and type(layer) is nn.Conv2d and layer.groups == 1:
        # Dropping the weights' channels instead reads the features once for all draws.
        weight = (layer.weight * kept((DRAWS, *shape))).flatten(0, 1)
        bias = None if layer.bias is None else layer.bias.repeat(DRAWS)
        return layer._conv_forward(features, weight, bias)[0].unflatten(0, (DRAWS, -1))
    return torch.cat([layer.forward(features * kept(shape)) for _ in range(DRAWS)])


def last_features(model: nn.Module, values: Tensor) -> Tensor:
    """Return what the last layer takes."""
    features: list[Tensor] = []
    with hooked(_last_layers(model), lambda _, inputs, __: features.append(inputs[0])):
        model(values)
    return features[-1]


def _last_layers(model: nn.Module) -> list[nn.Module]:
    return [layer for layer in model.modules() if hasattr(layer, "is_last")]


@torch.no_grad()
def mark_last_layer(model: CameraModel) -> None:
    """Find the last layer with weights that runs."""
    kinds = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
    names: dict[nn.Module, str] = {
        layer: name for name, layer in model.named_modules() if isinstance(layer, kinds)
    }
    called: list[nn.Module] = []
    with hooked(names, lambda layer, *_: called.append(layer)):
        model(model.trial_input())
    # Copies of the model keep these marks. Only our own networks are known to end in the layer.
    for layer in _alternatives(model, names[called[-1]]) if called else ():
        vars(layer).update(is_last=True, ends_model=model.network.static)


@torch.no_grad()
def check_draws(model: CameraModel) -> None:
    """Mark the last layer, and check that draws pass what follows it."""
    mark_last_layer(model)
    if model.network.static:  # it is known to end in that layer
        return
    values = model.trial_input()
    try:
        fits = (
            len(draws(model, lambda: model(values), torch.Generator(values.device), False)) == DRAWS
        )
    except RuntimeError:
        fits = False
    if not fits:
        raise InputError(
            "dropout cannot be drawn before this model's last layer: "
            "set svdp.placement to random and svdp.prompt_updating to 0"
        )


def _alternatives(model: nn.Module, name: str) -> list[nn.Module]:
    """Return the named layer and, in a model that picks one of several heads, its twins."""
    for prefix, heads in model.named_modules():
        if isinstance(heads, nn.ModuleDict) and name.startswith(f"{prefix}."):
            inner = name.removeprefix(f"{prefix}.").partition(".")[2]
            layers = [dict(head.named_modules()).get(inner) for head in heads.values()]
            return [layer for layer in layers if layer is not None]
    return [model.get_submodule(name)]


def variance(outputs: Iterable[Tensor]) -> Tensor:
    """Return the (h, w) population variance of (1, C, h, w) draws, summed over C.

    Eq. 2 takes its root, and the authors' code does not. Welford's method keeps memory flat.
    """
    mean = next(outputs := iter(outputs))
    total, count = torch.zeros_like(mean[0, 0]), 1
    for count, draw in enumerate(outputs, 2):
        change = draw - mean
        mean = mean + change / count
        total += change.square_().sum(1)[0] * ((count - 1) / count)
    return total / count
