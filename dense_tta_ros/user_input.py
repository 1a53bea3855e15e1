"""Lists and YAML files as users type them."""

import shlex
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from dense_tta_ros.errors import InputError


def words(text: str) -> list[str]:
    return list(dict.fromkeys(word.strip() for word in text.split(",") if word.strip()))


def assignments(text: str, name: str) -> dict[str, str]:
    try:
        return dict(word.split("=", 1) for word in shlex.split(text))
    except ValueError:
        raise InputError(f"{name} needs KEY=VALUE words, not {text!r}") from None


MAX_BYTES = 1 << 20


def read_yaml(path: Path) -> Any:
    """Read YAML 1.2, in which `no` is text, and a key that stands twice is an error."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES:,} bytes")
    try:
        return YAML(typ="safe", pure=True).load(path)
    except (YAMLError, RecursionError, ValueError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f", line {mark.line + 1}," if mark else ""
        raise InputError(f"{path}{where} is not YAML: {' '.join(str(problem).split())}") from None
