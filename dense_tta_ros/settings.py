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


class Settings(Group):
    task: Literal["completion"] = Field(default="completion", description="What to predict.")
    method: Literal["frozen", "interpolate", "capr", "capr-paper"] = Field(
        default="capr", description="How to predict and learn."
    )
    model: str = Field(
        default="", description="A file made by `dense-tta prepare`. Empty: the packaged model."
    )
    range_input: Literal["points", "sparse_depth", "none"] = Field(
        default="points", description="The topic that carries range data. Completion needs one."
    )
    device: str = Field(
        default="auto",
        pattern=r"^(auto|cpu|cuda(:(0|[1-9]\d?))?)$",
        description="auto, cpu, cuda or cuda:N. auto: CUDA if present.",
    )
    precision: Literal["auto", "fp32", "bf16"] = Field(
        default="auto",
        description="Of answers. auto: bf16 on a CPU where it is faster and as accurate.",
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


PRESETS: dict[str, dict[str, Any]] = {
    "capr-paper": {
        "capr.model_lr": 0.0,
        "capr.withheld_share": 0.0,
        "capr.proxy_weight": 0.2,
        "capr.sparse_weight": 1.0,
        "capr.smoothness_weight": 1.0,
        "capr.gate": "proxy",
        "capr.averaging": 0.0,
    }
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
    """Lay `overrides` over the preset of the method that they name."""
    settings = validated(Settings, {**PRESETS.get(str(overrides.get("method")), {}), **overrides})
    if settings.range_input == "none":
        raise InputError("completion needs range data: set range_input to points or sparse_depth")
    return settings
