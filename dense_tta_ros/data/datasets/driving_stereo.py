"""DrivingStereo's half-size left images, with their depth maps as ground truth."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from dense_tta_ros.data.datasets.files import IMAGE_SUFFIXES, files_by_stem, read_matrix
from dense_tta_ros.data.datasets.layout import Layout, below, outside
from dense_tta_ros.data.datasets.lazy_frames import file_frame, listed
from dense_tta_ros.data.source import LazyFrame, Source

IMAGES = ("train-left-image", "left-image-half-size")
DEPTHS = ("train-depth-map", "depth-map-half-size")
CALIBRATION = "half-image-calib"
TREE = (
    "foggy|rainy|sunny|cloudy/{left-image-half-size/DRIVE_TIME.jpg, "
    "depth-map-half-size/DRIVE_TIME.png} and half-image-calib/DRIVE.txt"
)


def _open(root: Path) -> Source:
    root = root.resolve()
    images = _by_drive(root / name for name in IMAGES)
    depths = _by_drive(root / name for name in DEPTHS)
    if not depths:  # each archive may have been unpacked into a folder of its own
        apart = below(outside(root.parent, "left-image"), Path(root.name, DEPTHS[1]))
        depths = _by_drive([apart] if apart else [])
    folders = [each / CALIBRATION for each in (root, *root.parents[:3])]
    calibrations = {path.stem: path for each in reversed(folders) for path in each.rglob("*.txt")}
    intrinsics = {
        drive: read_matrix(calibrations.get(drive, folders[0] / f"{drive}.txt"), "P_rect_101", 4)
        for drive in images
    }

    def lazy_frames() -> Iterator[LazyFrame]:
        for drive in sorted(images):
            truths = _files(drive, depths[drive], (".png",))
            for name, image in sorted(_files(drive, images[drive], IMAGE_SUFFIXES).items()):
                yield file_frame(
                    image, intrinsics[drive][:, :3], {"ground_truth": truths.get(name)}
                )

    return listed(root, lazy_frames, "none", TREE)


def _drive(name: str) -> str:
    return name.partition("_")[0]


def _by_drive(tops: Iterable[Path]) -> dict[str, list[Path]]:
    """Return the folders, however deep, that hold pictures of each drive."""
    folders = defaultdict(list)
    for top in tops:
        for folder, _, _ in os.walk(top):
            for drive in set(map(_drive, files_by_stem(Path(folder), IMAGE_SUFFIXES))):
                folders[drive].append(Path(folder))
    return folders


def _files(drive: str, folders: list[Path], suffixes: tuple[str, ...]) -> dict[str, Path]:
    files = (each for folder in folders for each in files_by_stem(folder, suffixes).items())
    return {name: path for name, path in files if _drive(name) == drive}


DRIVING_STEREO = Layout(
    "driving_stereo", TREE, lambda path: any((path / name).is_dir() for name in IMAGES), _open
)
