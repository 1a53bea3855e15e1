"""Image and depth files, as data sets store them."""

from pathlib import Path

import cv2
import numpy as np

from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.compressed import opened_picture

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
UNITS_PER_METRE = 256


def files_by_stem(folder: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    """List a folder, less the hidden files that desktops leave in it."""
    paths = sorted(folder.glob("[!.]*"))
    return {path.stem: path for path in paths if path.suffix.lower() in suffixes}


def read_image(path: Path) -> np.ndarray:
    return cv2.cvtColor(_read(path, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


def read_depth(path: Path) -> np.ndarray:
    units = _read(path, cv2.IMREAD_UNCHANGED)
    if units.dtype != np.uint16 or units.ndim != 2:
        raise InputError(
            f"{path} must be a 16-bit grey PNG with {UNITS_PER_METRE} units to the metre"
        )
    return units.astype(np.float32) / UNITS_PER_METRE


def read_labels(path: Path) -> np.ndarray:
    """Read class ids. In a PNG with a palette they are the indices, which OpenCV does not give."""
    with opened_picture(path, str(path)) as picture:
        ids = np.array(picture)
    if ids.dtype != np.uint8 or ids.ndim != 2:
        raise InputError(f"{path} must be an 8-bit PNG with one class id a pixel, not colours")
    return ids


def read_lines(path: Path) -> list[str]:
    """Return the lines that are not blank."""
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None


def read_matrix(path: Path, key: str, columns: int) -> np.ndarray:
    """Read three rows from a calibration file of `key: numbers` lines."""
    if not path.is_file():
        raise InputError(f"{path} is missing: unpack the data set's calibration beside its drives")
    entries = {
        name.strip(): text for name, _, text in (line.partition(":") for line in read_lines(path))
    }
    try:
        return np.array(entries[key].split(), float).reshape(3, columns)
    except (KeyError, ValueError):
        raise InputError(f"{path} needs a line '{key}:' with {3 * columns} numbers") from None


def _read(path: Path, flags: int) -> np.ndarray:
    with opened_picture(path, str(path)):
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if pixels is None:
        raise InputError(f"{path} is not a readable image")
    return pixels
