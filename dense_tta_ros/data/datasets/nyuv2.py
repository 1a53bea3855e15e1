"""NYUv2, as the HDF5 files that depth completion papers use."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dense_tta_ros.data.datasets.files import files_by_stem
from dense_tta_ros.data.datasets.layout import Layout, absolute, find
from dense_tta_ros.data.datasets.lazy_frames import dense_frame, listed
from dense_tta_ros.data.source import LazyFrame, Source
from dense_tta_ros.errors import InputError

TREE = "val/official/N.h5 or train/SCENE/N.h5"
SHAPE = (480, 640)
INTRINSICS = np.array([[518.8579, 0, 325.5824], [0, 519.4696, 253.7362], [0, 0, 1]])


def _files(folder: Path) -> list[Path]:
    return [path for name, path in files_by_stem(folder, (".h5",)).items() if name[0].isdigit()]


def _scenes(path: Path) -> Iterator[Path]:
    return find(path, lambda folder: bool(_files(folder)), 1)


def _read(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    import h5py  # only this data set needs it

    try:
        with h5py.File(path, "r") as file:
            rgb, depth = file.get("rgb"), file.get("depth")
            shapes = [getattr(each, "shape", None) for each in (rgb, depth)]
            if shapes != [(3, *SHAPE), SHAPE] or (rgb.dtype, depth.dtype.kind) != (np.uint8, "f"):
                raise InputError(
                    f"{path} must hold `rgb`, 3x480x640 bytes, and `depth`, 480x640 in metres"
                )
            return rgb[:].transpose(1, 2, 0), depth[:].astype(np.float32), INTRINSICS
    except OSError as error:
        raise InputError(f"{path} is not a readable HDF5 file: {error}") from None


def _open(path: Path) -> Source:
    def lazy_frames() -> Iterator[LazyFrame]:
        return (dense_frame(_read, file) for scene in _scenes(path) for file in _files(scene))

    return listed(absolute(path), lazy_frames, "sparse_depth", TREE)


NYUV2 = Layout("nyuv2", TREE, lambda path: any(_scenes(path)), _open)
