"""The largest inputs that are taken. They are checked before anything is unpacked."""

from dense_tta_ros.errors import InputError

MAX_SIDE_PX = 16_384
MAX_PIXELS = 8192 * 4320  # 8K
MAX_POINTS = 10_000_000


def check_image_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE_PX or width * height > MAX_PIXELS:
        raise InputError(
            f"a {width}x{height} image is past the limit of 8K: "
            f"{MAX_PIXELS:,} pixels, and {MAX_SIDE_PX:,} a side"
        )


def check_cloud_size(points: int) -> None:
    if points > MAX_POINTS:
        raise InputError(f"a cloud of {points:,} points is past the limit of {MAX_POINTS:,}")
