"""sensor_msgs/Image to RGB or to metres."""

from typing import Any

import numpy as np
from rosbags.image.image import ImageError, convert_color, to_cvtype

from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.projection import MIN_DEPTH_M

METRES_PER_UNIT = {"32FC1": 1.0, "64FC1": 1.0, "16UC1": 0.001, "mono16": 0.001}  # REP 118
# Drivers that publish a bare OpenCV matrix name its type, and OpenCV's order is BGR.
OPENCV_COLOURS = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8"}
MAX_DEPTH_M = 1000.0


def decode_colour(message: Any) -> np.ndarray:
    """Return (H, W, 3) uint8 RGB."""
    try:
        encoding = OPENCV_COLOURS.get(message.encoding, message.encoding)
        return np.asarray(convert_color(read_pixels(message), encoding, "rgb8"))
    except ImageError:
        raise InputError(
            f"image encoding {message.encoding!r} is not a known colour format"
        ) from None


def decode_labels(message: Any) -> np.ndarray:
    """Return (H, W) uint8 class ids."""
    if message.encoding not in ("mono8", "8UC1"):
        raise InputError(f"labels must be mono8, not {message.encoding!r}")
    return read_pixels(message)


def decode_depth(message: Any) -> np.ndarray:
    """Return (H, W) float32 metres, with 0 for every kind of missing value."""
    if message.encoding not in METRES_PER_UNIT:
        raise InputError(
            f"depth encoding {message.encoding!r} is neither 32FC1 metres nor 16UC1 millimetres"
        )
    depth_m = read_pixels(message).astype(np.float32) * np.float32(
        METRES_PER_UNIT[message.encoding]
    )
    measured = (depth_m > MIN_DEPTH_M) & (depth_m < MAX_DEPTH_M)
    too_far = np.count_nonzero((depth_m >= MAX_DEPTH_M) & (depth_m < np.inf))
    if too_far > np.count_nonzero(measured):
        raise InputError(
            f"most depths exceed {MAX_DEPTH_M:.0f} m: float depth must be metres, not millimetres"
        )
    return np.where(measured, depth_m, np.float32(0))


def read_pixels(message: Any) -> np.ndarray:
    """Return the (H, W) or (H, W, C) values as they are, in native byte order."""
    if message.encoding.startswith("nv"):
        raise InputError(f"planar image encoding {message.encoding!r} is not supported")
    _, _, type_name, channels = to_cvtype(message.encoding)
    dtype = np.dtype(type_name).newbyteorder(">" if message.is_bigendian else "<")
    height, width, step = message.height, message.width, message.step
    pixel_bytes = channels * dtype.itemsize
    if not height or not width or step < width * pixel_bytes or len(message.data) < height * step:
        raise InputError(
            f"a {width}x{height} {message.encoding} image with step {step} does not fit its "
            f"{len(message.data)} bytes (a row needs {width * pixel_bytes})"
        )
    strides = (step, pixel_bytes, dtype.itemsize)
    pixels = np.ndarray((height, width, channels), dtype, message.data, strides=strides)
    return np.ascontiguousarray(pixels[..., 0] if channels == 1 else pixels, type_name)
