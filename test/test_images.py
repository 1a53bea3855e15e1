from dataclasses import replace

import numpy as np
import pytest
from wire import raw as message

from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.images import decode_colour, decode_depth

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("rgb8", RGB),
        ("bgr8", RGB[..., ::-1]),
        ("8UC3", RGB[..., ::-1]),
        ("rgba8", np.dstack([RGB, RGB[..., 0]])),
        ("bgra8", np.dstack([RGB[..., ::-1], RGB[..., 0]])),
        ("rgb16", RGB.astype(np.uint16) * 256 + 255),
    ],
)
def test_colour_encodings_give_the_same_rgb(encoding, pixels, padding, big_endian):
    np.testing.assert_array_equal(
        decode_colour(message(pixels, encoding, padding, big_endian)), RGB
    )


@pytest.mark.parametrize("order", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_orders_give_the_same_colour(order):
    tile = np.array([{"r": 200, "g": 100, "b": 20}[name] for name in order], np.uint8)
    decoded = decode_colour(message(np.tile(tile.reshape(2, 2), (4, 4)), f"bayer_{order}8"))
    assert (decoded == (200, 100, 20)).all()


def test_grey_becomes_three_equal_channels():
    np.testing.assert_array_equal(decode_colour(message(RGB[..., 0], "mono8")), RGB[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data": RGB.ravel()[:-1]}, "8x6 rgb8 image with step 24 does not fit its 143 bytes"),
        ({"step": 20}, "a row needs 24"),
        ({"width": 0}, "0x6"),
        ({"encoding": "h264"}, "'h264'"),
    ],
)
def test_a_malformed_image_is_refused_with_the_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        decode_colour(replace(message(RGB, "rgb8"), **change))


def test_millimetres_and_metres_give_the_same_depth_and_gaps_become_zero():
    millimetres = message(np.array([[2000, 0, 0, 0]], np.uint16), "16UC1", big_endian=True)
    metres = message(np.array([[2, np.nan, np.inf, -1]], np.float32), "32FC1", padding=2)
    for each in (millimetres, metres):
        np.testing.assert_allclose(decode_depth(each), [[2, 0, 0, 0]])


def test_floats_that_hold_millimetres_are_named():
    with pytest.raises(InputError, match="not millimetres"):
        decode_depth(message(np.full((2, 2), 2000, np.float32), "32FC1"))
