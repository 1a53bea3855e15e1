"""Image and depth files, as data sets store them."""

from pathlib import Path

import cv2
import numpy as np

from dense_tta_ros.errors import InputError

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


def read_lines(path: Path) -> list[str]:
    """Return the lines that are not blank."""
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None


def _read(path: Path, flags: int) -> np.ndarray:
    data = np.fromfile(path, np.uint8)
    pixels = cv2.imdecode(data, flags) if len(data) else None
    if pixels is None:
        raise InputError(f"{path} is not a readable image")
    return pixels
