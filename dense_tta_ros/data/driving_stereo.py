"""DrivingStereo's half-size left images, with their depth maps as ground truth."""

from collections.abc import Iterator
from pathlib import Path

from dense_tta_ros.data.files import IMAGE_SUFFIXES, read_matrix
from dense_tta_ros.data.folder import frame_messages
from dense_tta_ros.data.source import Source
from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.messages import Message

IMAGES = ("train-left-image", "left-image-half-size")
DEPTHS = ("train-depth-map", "depth-map-half-size")
CALIBRATION = "half-image-calib"


def is_driving_stereo(path: Path) -> bool:
    return any((path / name).is_dir() for name in IMAGES)


def open_driving_stereo(root: Path) -> Source:
    images, depths = _files(root, IMAGES), _files(root, DEPTHS)
    if not images:
        raise InputError(f"{root} has no images under {' or '.join(IMAGES)}")
    folders = [each / CALIBRATION for each in (root, *root.resolve().parents[:2])]
    calibrations = {path.stem: path for folder in folders for path in folder.rglob("*.txt")}
    drive_of = {name: name.partition("_")[0] for name in sorted(images)}
    intrinsics = {
        drive: read_matrix(calibrations.get(drive, folders[0] / f"{drive}.txt"), "P_rect_101", 4)
        for drive in set(drive_of.values())
    }

    def messages() -> Iterator[Message]:
        for index, (name, drive) in enumerate(drive_of.items()):
            truth = {"ground_truth": depths[name]} if name in depths else {}
            yield from frame_messages(index, images[name], intrinsics[drive][:, :3], truth)

    return Source(root.resolve().name, messages, len(images), "none", has_truth=bool(depths))


def _files(root: Path, folders: tuple[str, ...]) -> dict[str, Path]:
    paths = (path for folder in folders for path in (root / folder).rglob("[!.]*"))
    return {path.stem: path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}
