"""A check of a parameter file. ROS passes over sections for other nodes in silence."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dense_tta_ros.errors import InputError
from dense_tta_ros.yaml_files import read_yaml

MAX_NESTING = 8


def check_parameter_file(path: Path, namespace: str, nodes: Sequence[str]) -> None:
    """Refuse a file that reaches none of the nodes."""
    if not path.is_file():
        raise InputError(f"params_file {path} does not exist")
    names = [f"/{namespace.strip('/')}/{node}".replace("//", "/") for node in nodes]
    sections = list(_sections(read_yaml(path), ""))
    if not any(re.fullmatch(_pattern(section), name) for section in sections for name in names):
        raise InputError(
            f"params_file {path} has parameters for {', '.join(sections) or 'no node'}, and "
            f"none for {' or '.join(names)}: put them under `/**:` and then `ros__parameters:`"
        )


def _sections(tree: Any, prefix: str) -> Iterator[str]:
    if isinstance(tree, dict) and prefix.count("/") < MAX_NESTING:
        for key, branch in tree.items():
            if key == "ros__parameters":
                yield prefix
            else:
                yield from _sections(branch, f"{prefix}/{str(key).strip('/')}")


def _pattern(section: str) -> str:
    return re.escape(section).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
