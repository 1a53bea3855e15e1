"""KITTI drives in a row, scored on the depth completion benchmark's maps."""

from collections.abc import Iterator
from pathlib import Path

from dense_tta_ros.data.datasets import kitti
from dense_tta_ros.data.datasets.files import files_by_stem
from dense_tta_ros.data.datasets.layout import Layout, absolute, below, find, outside
from dense_tta_ros.data.datasets.lazy_frames import file_frame, listed
from dense_tta_ros.data.source import LazyFrame, RangeInput, Source
from dense_tta_ros.errors import InputError, warn

TRUTH, PROJECTED = (Path("proj_depth", x, kitti.CAMERA) for x in ("groundtruth", "velodyne_raw"))
DEPTH = 4  # from a user's folder down to a drive, with an archive's folder in between
TREE = (
    "train|val/DATE_drive_NNNN_sync/proj_depth/groundtruth|velodyne_raw/image_02/N.png, "
    "with the raw drives beside it"
)


def _drives(root: Path, part: Path | str, depth: int = DEPTH) -> dict[str, Path]:
    """Map the names of the drives that hold `part` to their folders. The nearest wins."""
    drives = find(root, lambda path: kitti.is_drive(path) or (path / "proj_depth").is_dir(), depth)
    return {path.name: path for path in reversed([*drives]) if (path / part).is_dir()}


def _open_split(path: Path) -> Source:
    """Open a split of the depth completion download, or one of its drives."""
    path = absolute(path)
    named = _drives(path, "proj_depth", 1)
    split = next(iter(named.values())).parent
    root = outside(split.parent, "data_depth")
    images = Path(kitti.CAMERA, "data")
    raw = _drives(root, images)
    if not raw.keys() & named.keys():
        raw = _drives(root.parent, images)
    drives = {name: raw[name] for name in named if name in raw}
    if not drives:
        raise InputError(f"{path} needs its raw drives in {root} or beside it: {kitti.TREE}")
    if len(drives) < len(named):
        warn(f"{path}: {len(named) - len(drives)} of {len(named)} drives have no raw download")
    truths, projected = (
        {name: found for name in drives if (found := below(root, Path(split.name, name, part)))}
        for part in (TRUTH, PROJECTED)
    )
    return _joined(path, drives, truths, projected if len(projected) == len(drives) else {})


def _open_all(root: Path) -> Source:
    """Open the raw drives under `root`: only those with official maps, if any has them."""
    root = absolute(root)
    drives = _drives(root, kitti.LIDAR)
    mapped = {name: path for name, path in _drives(root, TRUTH).items() if name in drives}
    mapped = {name: path for name, path in mapped.items() if path.parent.name == "val"} or mapped
    if 0 < len(mapped) < len(drives):
        warn(f"{root}: playing the {len(mapped)} of {len(drives)} drives with official depth maps")
    truths = {name: path / TRUTH for name, path in mapped.items()}
    return _joined(root, {name: drives[name] for name in mapped or drives}, truths, {})


def _joined(
    path: Path, drives: dict[str, Path], truths: dict[str, Path], projected: dict[str, Path]
) -> Source:
    """Where there are maps, only the frames that have one are played."""

    def lazy_frames() -> Iterator[LazyFrame]:
        for name, folder in sorted(drives.items()):
            # Each day has its own calibration, so each needs its own frame in TF.
            drive = kitti.Drive(folder, f"{kitti.LIDAR_FRAME}_{name.partition('_drive')[0]}")
            truth = files_by_stem(truths[name], (".png",)) if name in truths else {}
            sparse = files_by_stem(projected[name], (".png",)) if projected else {}
            for frame in sorted(sparse.keys() & drive.images.keys()) if projected else drive.names:
                if truths and frame not in truth:
                    continue
                if projected:
                    maps = {"ground_truth": truth.get(frame), "sparse_depth": sparse[frame]}
                    yield file_frame(drive.images[frame], drive.intrinsics, maps)
                else:
                    yield drive.lazy_frame(frame, truth.get(frame))

    ranges: RangeInput = "sparse_depth" if projected else "points"
    return listed(path, lazy_frames, ranges, f"{kitti.TREE}; {TREE}")


KITTI_DEPTH = Layout(
    "kitti_depth", TREE, lambda path: bool(_drives(path, "proj_depth", 1)), _open_split
)
KITTI = Layout("kitti", kitti.TREE, lambda path: bool(_drives(path, kitti.LIDAR)), _open_all)
