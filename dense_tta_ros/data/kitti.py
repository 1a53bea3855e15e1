"""KITTI raw drives: the left colour camera and the Velodyne."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dense_tta_ros.data.files import (
    IMAGE_SUFFIXES,
    files_by_stem,
    read_image,
    read_lines,
    read_matrix,
)
from dense_tta_ros.data.source import Source
from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.limits import check_cloud_size
from dense_tta_ros.sensors.messages import (
    Message,
    camera_info_message,
    cloud_message,
    header,
    image_message,
    transform_message,
)

CAMERA, LIDAR = "image_02", "velodyne_points"
CAMERA_FRAME, LIDAR_FRAME = "camera_color_left", "velodyne"


def is_kitti_drive(path: Path) -> bool:
    return (path / CAMERA).is_dir()


def open_kitti_drive(drive: Path) -> Source:
    drive = Path(os.path.abspath(drive))  # noqa: PTH100 - a linked drive has its calibration beside the link
    intrinsics, extrinsics = read_calibration(drive.parent)
    images = files_by_stem(drive / CAMERA / "data", IMAGE_SUFFIXES)
    scans = files_by_stem(drive / LIDAR / "data", (".bin",))
    names = sorted(name for name in images.keys() & scans.keys() if name.isdigit())
    if not names:
        raise InputError(f"{drive} has no {CAMERA}/data/N.png with a matching {LIDAR}/data/N.bin")
    image_stamps, scan_stamps = (
        _read_stamps(drive / sensor / "timestamps.txt", names) for sensor in (CAMERA, LIDAR)
    )

    def messages() -> Iterator[Message]:
        start_ns = min(image_stamps[0], scan_stamps[0])
        yield Message(
            "tf_static",
            start_ns,
            transform_message(extrinsics, header(start_ns, CAMERA_FRAME), LIDAR_FRAME),
        )
        for name, image_ns, scan_ns in zip(names, image_stamps, scan_stamps, strict=True):
            image, head = read_image(images[name]), header(image_ns, CAMERA_FRAME)
            frame = [
                Message("points", scan_ns, _read_scan(scans[name], scan_ns)),
                Message(
                    "camera_info", image_ns, camera_info_message(intrinsics, image.shape, head)
                ),
                Message("image", image_ns, image_message(image, head)),
            ]
            yield from sorted(frame, key=lambda message: message.time_ns)

    return Source(drive.name, messages, len(names), "points", has_truth=False)


def read_calibration(day: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the camera's intrinsics, and the 4x4 matrix from the Velodyne to the camera."""
    cameras, lidar = day / "calib_cam_to_cam.txt", day / "calib_velo_to_cam.txt"
    projection = read_matrix(cameras, "P_rect_02", 4)
    rigid = np.hstack([read_matrix(lidar, "R", 3), read_matrix(lidar, "T", 1)])
    extrinsics = np.vstack([read_matrix(cameras, "R_rect_00", 3) @ rigid, [0, 0, 0, 1]])
    # P's last column places camera 2 beside camera 0. In TF it belongs to the transform.
    extrinsics[:3, 3] += np.linalg.solve(projection[:, :3], projection[:, 3])
    return projection[:, :3], extrinsics


def _read_stamps(path: Path, names: list[str]) -> list[int]:
    """Line N stamps frame N. Drives with lost scans have blank lines there, or none at all."""
    lines = read_lines(path)
    indices = [int(name) for name in names]
    if len(lines) <= indices[-1]:
        present = sorted(files_by_stem(path.parent / "data", (*IMAGE_SUFFIXES, ".bin")))
        if len(present) != len(lines):
            raise InputError(f"{path} has {len(lines)} stamps, too few for frame {names[-1]}")
        position = {name: index for index, name in enumerate(present)}
        indices = [position[name] for name in names]
    try:
        return [int(np.datetime64(lines[index], "ns").astype(np.int64)) for index in indices]
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _read_scan(path: Path, time_ns: int) -> object:
    if path.stat().st_size % 16:
        raise InputError(f"{path} is cut short: a scan is a whole number of 16-byte points")
    check_cloud_size(path.stat().st_size // 16)
    scan = np.fromfile(path, "<f4").reshape(-1, 4)
    # Beams are stored one after another, each starting straight ahead and turning left.
    azimuth = np.arctan2(scan[:, 1], scan[:, 0]) % (2 * np.pi)
    ring = np.cumsum(np.diff(azimuth, prepend=0) < -np.pi).astype(np.uint16)
    return cloud_message(scan[:, :3], header(time_ns, LIDAR_FRAME), intensity=scan[:, 3], ring=ring)
