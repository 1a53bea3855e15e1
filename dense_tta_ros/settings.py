"""The one settings schema, behind the YAML, the ROS parameters, `--set` and the reference page."""

import difflib
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.fields import FieldInfo

from dense_tta_ros.errors import InputError


class Group(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=()
    )


G = TypeVar("G", bound=Group)


class SensorSettings(Group):
    max_skew_s: float = Field(
        default=0.05,
        ge=0,
        le=10,
        description="Largest gap between the stamps of an image and its range data.",
    )
    range_offset_s: float = Field(
        default=0.0,
        ge=-1e10,
        le=1e10,
        description="Added to the stamps of range data before pairing.",
    )
    extrinsics: str = Field(
        default="",
        description="The LiDAR's pose in the camera's optical frame, "
        "as 'x y z qx qy qz qw'. Empty: use TF.",
    )
    image_geometry: Literal["auto", "raw", "rectified"] = Field(
        default="auto",
        description="Raw images are projected with CameraInfo's K and D, rectified ones with P. "
        "auto: raw if D is not zero and the image topic's name lacks 'rect'.",
    )

    @field_validator("extrinsics", mode="before")
    @classmethod
    def _seven_numbers(cls, value: Any) -> str:
        words = str(value).translate(str.maketrans("[],()'", "      ")).split()
        numbers = [float(word) for word in words]
        finite = len(numbers) == 7 and math.isfinite(sum(numbers))
        if numbers and not (finite and abs(math.hypot(*numbers[3:]) - 1) < 0.01):
            raise ValueError("expected 'x y z qx qy qz qw' with a unit quaternion")
        return " ".join(words)


class CaprSettings(Group):
    adapter_lr: float = Field(
        default=1e-3, ge=0, le=1, description="Learning rate of the adapters."
    )
    lora_lr: float = Field(
        default=1e-4, ge=0, le=1, description="Learning rate of LoRA on Q, K and V. 0 freezes it."
    )
    model_lr: float = Field(
        default=5e-4,
        ge=0,
        le=1,
        description="Learning rate of the model's own weights. 0 freezes them.",
    )
    depth_adapter: bool = Field(
        default=True, description="Adapt the depth branch as well as the image branch."
    )
    withheld_share: float = Field(
        default=0.25,
        ge=0,
        le=0.9,
        description="Share of points withheld from a learning step as its targets.",
    )
    proxy_weight: float = Field(default=0.3, ge=0, description="Weight of the cosine proxy loss.")
    sparse_weight: float = Field(
        default=0.0, ge=0, description="Weight of the error at the input points, in metres."
    )
    smoothness_weight: float = Field(
        default=0.0, ge=0, description="Weight of edge-aware smoothness."
    )
    identity_weight: float = Field(
        default=0.01, ge=0, description="Weight of the pull of adapters and LoRA towards identity."
    )
    gate: Literal["error", "proxy", "none"] = Field(
        default="error",
        description="What decides which frames get a step: a change in the error on withheld "
        "points, the proxy loss against its source level, or nothing.",
    )
    averaging: float = Field(
        default=0.5,
        ge=0,
        lt=1,
        description="Decay of the moving average of weights that answers. 0: the latest.",
    )
    min_gain: float = Field(
        default=0.02,
        ge=0,
        le=0.5,
        description="Adapted weights answer only while their error on withheld points is under "
        "the source's by more than this share, and fully at twice that. 0: always.",
    )


class SvdpSettings(Group):
    prompt_share: float = Field(
        default=1e-3,
        ge=0,
        le=0.25,
        description="Share of the input's pixels that get a prompt. 0: no prompt.",
    )
    prompt_spread: float = Field(
        default=0.0, ge=0, le=10, description="Standard deviation of the prompt's random start."
    )
    placement: Literal["uncertainty", "random"] = Field(
        default="uncertainty", description="Which pixels get the prompt."
    )
    prompt_updating: float = Field(
        default=0.1,
        ge=0,
        le=100,
        description="How much faster the teacher's prompt follows at high uncertainty. 0: as fast "
        "as the weights.",
    )
    dropout_pass: bool = Field(
        default=False,
        description="Draw dropout in a pass of its own, as the ensemble always does. Otherwise it "
        "is drawn while answering, and places the next frame's prompt.",
    )
    ensemble: bool = Field(
        default=False, description="Answer from 7 scales, each with and without a flip."
    )
    confidence: float = Field(
        default=0.69,
        ge=0,
        le=1,
        description="Where the source model is surer than this, the plain view stands for the "
        "ensemble. 1: nowhere.",
    )
    teacher_decay: float = Field(
        default=0.9,
        ge=0,
        lt=1,
        description="Decay of the mean teacher, which answers. 0: it is the student.",
    )
    restore: float = Field(
        default=0.02,
        ge=0,
        le=1,
        description="Chance, each step, that a weight of the student returns to its source value.",
    )
    min_shift: float = Field(
        default=0.125,
        ge=0,
        le=100,
        description="Self-training starts when normalisation statistics are this far from the "
        "source's. Nearer, the source's weights answer. 0: it never rests.",
    )
    anchoring: float = Field(
        default=0.75,
        ge=0,
        le=1,
        description="Share of the source model's answer in the student's label.",
    )
    masking: bool = Field(default=True, description="Show the student a partly hidden view.")
    balance: float = Field(
        default=0.35,
        ge=0,
        le=1,
        description="Weight of rare classes. 0: all pixels alike. 1: all classes.",
    )
    trained: Literal["all", "light"] = Field(
        default="light",
        description="Which weights learn. light: biases, normalisation scales and the head.",
    )
    lr: float = Field(default=2e-4, ge=0, le=1, description="Learning rate of self-training.")
    lidar_lr: float = Field(
        default=6e-4,
        ge=0,
        le=1,
        description="Learning rate of depth on frames with range data. 0: it teaches nothing.",
    )
    dehaze: bool = Field(
        default=True, description="Stretch image rows that the stream's statistics show to be hazy."
    )
    prompt_lr: float = Field(default=1e-2, ge=0, le=1, description="Learning rate of the prompt.")
    stream_statistics: float = Field(
        default=0.2,
        ge=0,
        le=1,
        description="The stream's share in batch normalisation's statistics.",
    )

    @property
    def needs_dropout(self) -> bool:
        return bool(self.prompt_share and (self.placement == "uncertainty" or self.prompt_updating))


class Settings(Group):
    task: Literal["completion", "depth", "segmentation"] = Field(
        default="completion", description="What to predict."
    )
    method: Literal["auto", "frozen", "interpolate", "capr", "capr-paper", "svdp", "svdp-paper"] = (
        Field(
            default="auto",
            description="How to predict and learn. auto: capr for completion, otherwise svdp.",
        )
    )
    model: str = Field(
        default="",
        description="A file made by `dense-tta train` or `prepare`. For depth and segmentation "
        "also a hub id, a model's folder or FILE.py:FUNCTION. Empty: the packaged model.",
    )
    input_size: str = Field(
        default="",
        pattern=r"^([1-9]\d{1,3}x[1-9]\d{1,3})?$",
        description="For depth and segmentation: images are scaled to as many pixels as "
        "WIDTHxHEIGHT has. Empty: the model's own rule.",
    )
    source_camera: Literal["auto", "kitti", "nyu", "unknown"] = Field(
        default="auto",
        description="The camera that a hub depth model learnt from, to correct for the focal "
        "length. auto: by the model's name.",
    )
    range_input: Literal["points", "sparse_depth", "none"] = Field(
        default="points",
        description="The topic that carries range data. Completion needs it, depth learns from it "
        "when it is there, and segmentation ignores it.",
    )
    device: str = Field(
        default="auto",
        pattern=r"^(auto|cpu|cuda(:(0|[1-9]\d?))?)$",
        description="auto, cpu, cuda or cuda:N. auto: CUDA if present.",
    )
    precision: Literal["auto", "fp32", "bf16"] = Field(
        default="auto",
        description="auto: bf16 on a CPU where it is faster and as accurate.",
    )
    cpu_use: Literal["all", "half", "spare"] = Field(
        default="all",
        description="The cores that a node may use: all, half, or half at low priority. The "
        "launch file sets it when tasks run side by side.",
    )
    learn_share: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Share of the time that a node's learning thread may work.",
    )
    seed: int = Field(
        default=0, ge=0, le=2**31 - 1, description="Fixes the result of a lockstep run."
    )
    sensors: SensorSettings = SensorSettings()
    capr: CaprSettings = CaprSettings()
    svdp: SvdpSettings = SvdpSettings()


# The methods of each task, the default first.
METHODS = {
    "completion": ("capr", "capr-paper", "frozen", "interpolate"),
    "depth": ("svdp", "svdp-paper", "frozen"),
    "segmentation": ("svdp", "svdp-paper", "frozen"),
}
# By task, and over those by method.
PRESETS: dict[str, dict[str, Any]] = {
    "depth": {
        "svdp.min_shift": 0.18,
        "svdp.anchoring": 1.0,
        "svdp.stream_statistics": 0.0,
        "svdp.dehaze": False,
    },
    "capr-paper": {
        "capr.model_lr": 0.0,
        "capr.withheld_share": 0.0,
        "capr.proxy_weight": 0.2,
        "capr.sparse_weight": 1.0,
        "capr.smoothness_weight": 1.0,
        "capr.gate": "proxy",
        "capr.averaging": 0.0,
    },
    "svdp-paper": {
        "svdp.prompt_spread": 1.0,
        "svdp.dropout_pass": True,
        "svdp.ensemble": True,
        "svdp.teacher_decay": 0.999,
        "svdp.restore": 0.01,
        "svdp.min_shift": 0.0,
        "svdp.anchoring": 0.0,
        "svdp.masking": False,
        "svdp.balance": 0.0,
        "svdp.trained": "all",
        "svdp.lidar_lr": 0.0,
        "svdp.dehaze": False,
        "svdp.lr": 1e-4,
        "svdp.prompt_lr": 1e-4,
        "svdp.stream_statistics": 0.0,
    },
}


def describe(group: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any, FieldInfo]]:
    """Yield the dotted key, value and description of every setting."""
    for name, field in type(group).model_fields.items():
        value = getattr(group, name)
        if isinstance(value, BaseModel):
            yield from describe(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value, field


def bounds(field: FieldInfo) -> dict[str, float]:
    """Return a setting's limits by kind: ge, le or lt."""
    kinds = ("ge", "le", "lt")
    return {
        kind: getattr(rule, kind)
        for rule in field.metadata
        for kind in kinds
        if hasattr(rule, kind)
    }


def validated(schema: type[G], values: Mapping[str, Any]) -> G:
    """Lay dotted keys, such as `capr.gate`, over a schema's defaults."""
    known = [key for key, _, _ in describe(schema())]
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if key not in known:
            in_group = [name for name in known if name.endswith(f".{key}")]
            nearest = in_group or difflib.get_close_matches(key, known, 1, 0)
            raise InputError(f"unknown setting {key!r}; the nearest is {nearest[0]!r}")
        group, _, name = key.rpartition(".")
        (tree.setdefault(group, {}) if group else tree)[name] = value
    try:
        return schema(**tree)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise InputError(f"setting {key}={first['input']!r}: {first['msg']}") from None


def load_settings(overrides: Mapping[str, Any]) -> Settings:
    """Lay `overrides` over the presets of the task and the method that they name."""
    by_task, by_method = (PRESETS.get(str(overrides.get(key)), {}) for key in ("task", "method"))
    settings = validated(Settings, {**by_task, **by_method, **overrides})
    task, methods = settings.task, METHODS[settings.task]
    if task == "completion" and settings.range_input == "none":
        raise InputError("completion needs range data: set range_input to points or sparse_depth")
    if settings.method not in ("auto", *methods):
        raise InputError(
            f"{task} has no method {settings.method}: choose from {', '.join(methods)}"
        )
    resolved = {
        "method": methods[0] if settings.method == "auto" else settings.method,
        "range_input": "none" if task == "segmentation" else settings.range_input,
    }
    return settings.model_copy(update=resolved)
