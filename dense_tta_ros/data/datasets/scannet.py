"""ScanNet's scenes: .sens files as they download, or the folders that its SensReader exports.

The colour image is scaled to the depth image, whose camera both then share.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np

from dense_tta_ros.data.datasets.files import (
    MILLIMETRES,
    files_by_stem,
    image_pairs,
    read_depth,
    read_image,
    read_intrinsics,
)
from dense_tta_ros.data.datasets.layout import Layout, absolute, find
from dense_tta_ros.data.datasets.lazy_frames import dense_frame, listed
from dense_tta_ros.data.source import LazyFrame, Source
from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.compressed import opened_picture
from dense_tta_ros.sensors.limits import check_image_size

TREE = (
    "scans_test|scans/SCENE/SCENE.sens, or "
    "SCENE/[export/]{color/N.jpg, depth/N.png, intrinsic/intrinsic_depth.txt}"
)
START = struct.Struct("<IQ")  # the version, and the length of the sensor's name
# Of four matrices, the depth camera's intrinsics. Then the packings of colour and depth, the depth
# image's size, its units to the metre, and the number of frames.
HEADER = struct.Struct("<128x16f64x2i8x2IfQ")
FRAME = struct.Struct("<80x2Q")  # after a pose and two stamps, the bytes of colour and of depth
VERSION, JPEG, ZLIB = 4, 2, 1

Read = tuple[np.ndarray, np.ndarray, np.ndarray]


def _export(scene: Path) -> Path | None:
    folders = (scene, scene / "export")
    return next((x for x in folders if (x / "color").is_dir() and (x / "depth").is_dir()), None)


def _scenes(path: Path) -> Iterator[Path]:
    return find(path, lambda folder: bool(_export(folder) or files_by_stem(folder, (".sens",))), 1)


def _registered(image: np.ndarray, depth_m: np.ndarray, intrinsics: np.ndarray) -> Read:
    return cv2.resize(image, depth_m.shape[::-1], interpolation=cv2.INTER_AREA), depth_m, intrinsics


def _exported_frames(folder: Path) -> Iterator[LazyFrame]:
    intrinsics = read_intrinsics(folder / "intrinsic/intrinsic_depth.txt", side=4)

    def read(colour: Path, depth: Path, intrinsics: np.ndarray) -> Read:
        return _registered(read_image(colour), read_depth(depth, MILLIMETRES), intrinsics)

    pairs = image_pairs(folder / "color", folder / "depth")
    return (dense_frame(read, *pair, intrinsics) for pair in pairs)


def _sens_frames(path: Path) -> Iterator[LazyFrame]:
    size = path.stat().st_size

    def skip(file: BinaryIO, count: int) -> int:
        """Pass over `count` bytes, and return where they start."""
        if (start := file.tell()) + count > size:
            raise InputError(f"{path} is cut short: download it again")
        file.seek(start + count)
        return start

    def take(file: BinaryIO, fields: struct.Struct) -> tuple[Any, ...]:
        file.seek(skip(file, fields.size))
        return fields.unpack(file.read(fields.size))

    def read(path: Path, start: int, colour_bytes: int, depth_bytes: int) -> Read:
        with path.open("rb") as file:
            file.seek(start)
            colour, depth = file.read(colour_bytes), file.read(depth_bytes)
        with opened_picture(io.BytesIO(colour), f"a frame of {path}") as picture:
            image = np.array(picture.convert("RGB"))
        try:
            raw = zlib.decompressobj().decompress(depth, 2 * width * height + 1)
            units = np.frombuffer(raw, "<u2").reshape(height, width)
        except (zlib.error, ValueError) as error:
            raise InputError(f"{path} has a damaged depth image: {error}") from None
        return _registered(image, units / np.float32(per_metre), np.reshape(matrix, (4, 4))[:3, :3])

    with path.open("rb", buffering=0) as file:
        version, name_bytes = take(file, START)
        if version != VERSION:
            raise InputError(f"{path} is not a .sens file of version {VERSION}")
        skip(file, name_bytes)
        *matrix, colour_packing, depth_packing, width, height, per_metre, count = take(file, HEADER)
        if (colour_packing, depth_packing) != (JPEG, ZLIB) or not width * height * per_metre > 0:
            raise InputError(f"{path} does not hold JPEG colour and zlib depth, as ScanNet's do")
        check_image_size(width, height)
        for _ in range(count):
            lengths = take(file, FRAME)
            yield dense_frame(read, path, skip(file, sum(lengths)), *lengths)


def _open(path: Path) -> Source:
    def lazy_frames() -> Iterator[LazyFrame]:
        for scene in _scenes(path):
            if folder := _export(scene):
                yield from _exported_frames(folder)
            else:
                for file in files_by_stem(scene, (".sens",)).values():
                    yield from _sens_frames(file)

    return listed(absolute(path), lazy_frames, "sparse_depth", TREE)


SCANNET = Layout("scannet", TREE, lambda path: any(_scenes(path)), _open)
