"""The frames that KITTI's depth completion benchmark selects, such as val_selection_cropped."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from dense_tta_ros.data.datasets.files import IMAGE_SUFFIXES, files_by_stem, read_intrinsics
from dense_tta_ros.data.datasets.layout import Layout, absolute
from dense_tta_ros.data.datasets.lazy_frames import file_frame, listed
from dense_tta_ros.data.source import LazyFrame, Source

TREE = "val_selection_cropped/{image, velodyne_raw, groundtruth_depth, intrinsics}/"
MAPS = {"ground_truth": "groundtruth_depth", "sparse_depth": "velodyne_raw"}


def _open(root: Path) -> Source:
    def lazy_frames() -> Iterator[LazyFrame]:
        files = {kind: files_by_stem(root / kind, (".png",)) for kind in MAPS.values()}
        for name, image in files_by_stem(root / "image", IMAGE_SUFFIXES).items():
            maps = {
                topic: files[kind].get(name.replace("_sync_image_", f"_sync_{kind}_"))
                for topic, kind in MAPS.items()
            }
            if maps["sparse_depth"]:
                camera = partial(read_intrinsics, root / "intrinsics" / f"{name}.txt")
                yield file_frame(image, camera, maps)

    return listed(absolute(root), lazy_frames, "sparse_depth", TREE)


def _fits(path: Path) -> bool:
    mapped = any((path / kind).is_dir() for kind in MAPS.values())
    return mapped and (path / "image").is_dir() and not (path / "K.txt").exists()


KITTI_SELECTION = Layout("kitti_selection", TREE, _fits, _open)
