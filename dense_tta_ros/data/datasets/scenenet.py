"""SceneNet RGB-D. Its files hold the length of each ray, which becomes depth along the axis."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dense_tta_ros.data.datasets.files import MILLIMETRES, image_pairs, read_depth, read_image
from dense_tta_ros.data.datasets.layout import Layout, absolute, find
from dense_tta_ros.data.datasets.lazy_frames import dense_frame, listed, same_size
from dense_tta_ros.data.source import LazyFrame, Source

TREE = "train|val/GROUP/TRAJECTORY/{photo/N.jpg, depth/N.png}"
VIEW_RAD = np.deg2rad([60, 45])  # across and down: the pixels are not square


@functools.lru_cache(maxsize=1)
def _camera(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the intrinsics, and the (H, W) ray length of a metre of depth."""
    fx, fy = np.array([width, height]) / 2 / np.tan(VIEW_RAD / 2)
    cx, cy = (width - 1) / 2, (height - 1) / 2
    row, column = np.ogrid[:height, :width]
    lengths = np.sqrt(1 + ((column - cx) / fx) ** 2 + ((row - cy) / fy) ** 2)
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), lengths.astype(np.float32)


def _read(photo: Path, rays: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    image = read_image(photo)
    intrinsics, lengths = _camera(*image.shape[:2])
    return image, same_size(read_depth(rays, MILLIMETRES), rays, image, photo) / lengths, intrinsics


def _trajectories(path: Path) -> Iterator[Path]:
    return find(path, lambda folder: all((folder / x).is_dir() for x in ("photo", "depth")), 2)


def _open(path: Path) -> Source:
    def lazy_frames() -> Iterator[LazyFrame]:
        for folder in _trajectories(path):
            for pair in image_pairs(folder / "photo", folder / "depth"):
                yield dense_frame(_read, *pair)

    return listed(absolute(path), lazy_frames, "sparse_depth", TREE)


SCENENET = Layout("scenenet", TREE, lambda path: any(_trajectories(path)), _open)
