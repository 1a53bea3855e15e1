"""Typed groups of settings, read and written by dotted keys."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from dense_tta_ros.errors import InputError


class Group(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=()
    )


G = TypeVar("G", bound=Group)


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
