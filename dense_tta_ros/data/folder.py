"""Plain folders: image/, sparse_depth/, K.txt and, if there is any, ground_truth/."""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np

from dense_tta_ros.data.files import (
    IMAGE_SUFFIXES,
    files_by_stem,
    read_depth,
    read_image,
    read_lines,
)
from dense_tta_ros.data.source import FRAME_PERIOD_NS, START_NS, Source
from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.messages import Message, camera_info_message, header, image_message


def is_plain_folder(path: Path) -> bool:
    return (path / "image").is_dir()


def open_plain_folder(root: Path) -> Source:
    images = files_by_stem(root / "image", IMAGE_SUFFIXES)
    depths = {
        topic: files_by_stem(root / topic, (".png",)) for topic in ("ground_truth", "sparse_depth")
    }
    names = sorted(images.keys() & depths["sparse_depth"].keys(), key=_in_time_order)
    if not names:
        raise InputError(f"{root} has no image/NAME.png|jpg with a matching sparse_depth/NAME.png")
    intrinsics = _read_intrinsics(root / "K.txt")

    def messages() -> Iterator[Message]:
        for index, name in enumerate(names):
            time_ns = START_NS + index * FRAME_PERIOD_NS
            head, image = header(time_ns, "camera"), read_image(images[name])
            yield Message(
                "camera_info", time_ns, camera_info_message(intrinsics, image.shape, head)
            )
            for topic, paths in depths.items():
                if name in paths:
                    depth_m = read_depth(paths[name])
                    if depth_m.shape != image.shape[:2]:
                        raise InputError(f"{paths[name]} and {images[name]} differ in size")
                    yield Message(topic, time_ns, image_message(depth_m, head))
            yield Message("image", time_ns, image_message(image, head))

    return Source(
        root.resolve().name, messages, len(names), "sparse_depth", bool(depths["ground_truth"])
    )


def _in_time_order(name: str) -> list[str | Decimal]:
    """Sort frame9 before frame10, and the stamp 1.25 before 1.3."""
    parts = re.split(r"(\d+(?:\.\d+)?)", name)
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]


def _read_intrinsics(path: Path) -> np.ndarray:
    if not path.is_file():
        raise InputError(f"{path} is missing: it holds the 3x3 camera matrix")
    text = " ".join(line.partition("#")[0] for line in read_lines(path))
    try:
        matrix = np.array(re.findall(r"[^\s,;\[\]]+", text), float).reshape(3, 3)
        if matrix[2].tolist() == [0, 0, 1]:
            return matrix
    except ValueError:
        pass
    raise InputError(
        f"{path} must hold the nine numbers fx 0 cx / 0 fy cy / 0 0 1, with decimal points"
    )
