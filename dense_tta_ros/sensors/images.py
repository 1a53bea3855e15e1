"""sensor_msgs/Image or CompressedImage to RGB or to metres."""

import contextlib
from typing import Any

import cv2
import numpy as np
from rosbags.image.image import ImageError, convert_color, to_cvtype

from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.compressed import compressed_shape, decompress, is_compressed
from dense_tta_ros.sensors.limits import check_image_size
from dense_tta_ros.sensors.projection import MIN_DEPTH_M

METRES_PER_UNIT = {"32FC1": 1.0, "64FC1": 1.0, "16UC1": 0.001, "mono16": 0.001}  # REP 118
# Drivers that publish a bare OpenCV matrix name its type, and OpenCV's order is BGR.
OPENCV_COLOURS = {
    "8UC1": "mono8",
    "8UC3": "bgr8",
    "8UC4": "bgra8",
    "16UC1": "mono16",
    "16UC3": "bgr16",
}
MAX_DEPTH_M = 1000.0
MAX_USUAL_DEPTH_M = 200.0  # no sensor has most of its returns beyond this


def image_shape(message: Any) -> tuple[int, int]:
    """Return (H, W), which is within the limits. Nothing is unpacked."""
    if is_compressed(message):
        return compressed_shape(message)
    check_image_size(message.width, message.height)
    return message.height, message.width


def unpack(message: Any) -> tuple[np.ndarray, str]:
    """Return the pixels and their encoding."""
    if is_compressed(message):
        return decompress(message)
    try:
        return read_pixels(message), message.encoding
    except ImageError:
        raise InputError(f"image encoding {message.encoding!r} is not known") from None


def decode_colour(message: Any) -> np.ndarray:
    """Return (H, W, 3) uint8 RGB."""
    pixels, encoding = unpack(message)
    if encoding in OPENCV_COLOURS or not encoding[0].isdigit():
        with contextlib.suppress(ImageError, cv2.error):
            return np.asarray(convert_color(pixels, OPENCV_COLOURS.get(encoding, encoding), "rgb8"))
    raise InputError(
        f"a {pixels.shape[1]}x{len(pixels)} image of encoding {encoding!r} has no colours"
    )


def decode_labels(message: Any) -> np.ndarray:
    """Return (H, W) uint8 class ids."""
    if message.encoding not in ("mono8", "8UC1"):
        raise InputError(f"labels must be mono8, not {message.encoding!r}")
    return read_pixels(message)


def decode_depth(message: Any) -> np.ndarray:
    """Return (H, W) float32 metres, with 0 for every kind of missing value."""
    pixels, encoding = unpack(message)
    if encoding not in METRES_PER_UNIT:
        raise InputError(
            f"depth encoding {encoding!r} is neither 32FC1 metres nor 16UC1 millimetres"
        )
    with np.errstate(over="ignore", invalid="ignore"):
        depth_m = pixels.astype(np.float32) * np.float32(METRES_PER_UNIT[encoding])
    stated = (depth_m > MIN_DEPTH_M) & (depth_m < np.inf)
    if 2 * np.count_nonzero(stated & (depth_m > MAX_USUAL_DEPTH_M)) > np.count_nonzero(stated):
        raise InputError(
            f"most depths exceed {MAX_USUAL_DEPTH_M:.0f} m: "
            "float depth must be metres, not millimetres"
        )
    measured = stated & (depth_m < MAX_DEPTH_M)
    return np.where(measured, depth_m, np.float32(0))


def read_pixels(message: Any) -> np.ndarray:
    """Return the (H, W) or (H, W, C) values as they are, in native byte order."""
    if message.encoding.startswith("nv"):
        raise InputError(f"planar image encoding {message.encoding!r} is not supported")
    _, _, type_name, channels = to_cvtype(message.encoding)
    dtype = np.dtype(type_name).newbyteorder(">" if message.is_bigendian else "<")
    (height, width), step = image_shape(message), message.step
    pixel_bytes = channels * dtype.itemsize
    if not height or not width or step < width * pixel_bytes or len(message.data) < height * step:
        raise InputError(
            f"a {width}x{height} {message.encoding} image with step {step} does not fit its "
            f"{len(message.data)} bytes (a row needs {width * pixel_bytes})"
        )
    strides = (step, pixel_bytes, dtype.itemsize)
    pixels = np.ndarray((height, width, channels), dtype, message.data, strides=strides)
    return np.ascontiguousarray(pixels[..., 0] if channels == 1 else pixels, type_name)
