"""Plain folders: image/, and any of sparse_depth/, ground_truth/, labels/ and K.txt."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path

import numpy as np

from dense_tta_ros.data.files import (
    IMAGE_SUFFIXES,
    files_by_stem,
    read_depth,
    read_image,
    read_labels,
    read_lines,
)
from dense_tta_ros.data.source import FRAME_PERIOD_NS, START_NS, Source
from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.messages import Message, camera_info_message, header, image_message

MAP_READERS = {"ground_truth": read_depth, "labels": read_labels, "sparse_depth": read_depth}


def is_plain_folder(path: Path) -> bool:
    return (path / "image").is_dir()


def open_plain_folder(root: Path) -> Source:
    images = files_by_stem(root / "image", IMAGE_SUFFIXES)
    maps = {topic: files_by_stem(root / topic, (".png",)) for topic in MAP_READERS}
    ranged = maps["sparse_depth"]
    names = sorted(images.keys() & (ranged or images).keys(), key=_in_time_order)
    if not names:
        partner = " with a matching sparse_depth/NAME.png" if ranged else ""
        raise InputError(f"{root} has no image/NAME.png|jpg{partner}")
    calibration = root / "K.txt"
    needed = ranged or maps["ground_truth"] or calibration.exists()
    intrinsics = _read_intrinsics(calibration) if needed else None

    def messages() -> Iterator[Message]:
        for index, name in enumerate(names):
            paths = {topic: files[name] for topic, files in maps.items() if name in files}
            yield from frame_messages(index, images[name], intrinsics, paths)

    return Source(
        root.resolve().name,
        messages,
        len(names),
        "sparse_depth" if ranged else "none",
        has_truth=bool(maps["ground_truth"]),
        has_labels=bool(maps["labels"]),
        calibrated=intrinsics is not None,
    )


def frame_messages(
    index: int, image_path: Path, intrinsics: np.ndarray | None, maps: Mapping[str, Path]
) -> Iterator[Message]:
    """Read the files of a frame that has no stamp of its own. `maps` is by topic."""
    time_ns = START_NS + index * FRAME_PERIOD_NS
    head, image = header(time_ns, "camera"), read_image(image_path)
    if intrinsics is not None:
        yield Message("camera_info", time_ns, camera_info_message(intrinsics, image.shape, head))
    for topic, path in maps.items():
        values = MAP_READERS[topic](path)
        if values.shape != image.shape[:2]:
            raise InputError(f"{path} and {image_path} differ in size")
        yield Message(topic, time_ns, image_message(values, head))
    yield Message("image", time_ns, image_message(image, head))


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
