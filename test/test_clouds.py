import struct
from dataclasses import replace

import numpy as np
import pytest

from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.clouds import decode_cloud
from dense_tta_ros.sensors.messages import TOPICS, TYPESTORE, cloud_message, header


def cloud(points):
    return cloud_message(np.array(points, np.float32).reshape(-1, 3), header(0, "lidar"))


@pytest.mark.parametrize("seed", range(40))
def test_xyz_is_read_from_any_layout(seed):
    rng = np.random.default_rng(seed)
    height, width, gap, tail, row_padding = rng.integers(1, 7, 5).tolist()
    code, datatype, size = [("f", 7, 4), ("d", 8, 8)][seed % 2]
    big_endian = seed % 3 == 0
    offsets = [gap + int(slot) * (size + gap) for slot in rng.permutation(3)]
    point_step = 3 * (size + gap) + tail
    row_step = width * point_step + row_padding
    points = rng.uniform(-50, 50, (height, width, 3)).astype(np.float32)
    data = bytearray(rng.bytes(height * row_step))
    for (row, column, axis), value in np.ndenumerate(points):
        at = row * row_step + column * point_step + offsets[axis]
        struct.pack_into("<>"[big_endian] + code, data, at, value)

    blank = cloud([])
    fields = [
        replace(field, offset=at, datatype=datatype)
        for field, at in zip(blank.fields, offsets, strict=True)
    ]
    sizes = {"height": height, "width": width, "point_step": point_step, "row_step": row_step}
    message = replace(blank, fields=fields, is_bigendian=big_endian, data=data, **sizes)
    np.testing.assert_array_equal(decode_cloud(message)[0], points.reshape(-1, 3))


def test_points_that_are_no_returns_are_dropped():
    points, kept = decode_cloud(
        cloud([(0, 0, 0), (np.nan, 1, 1), (1, 2, 3), (np.inf, 0, 1), (3e38, 0, 0)])
    )
    assert (points.tolist(), kept.tolist()) == ([[1, 2, 3]], [2])


def test_an_empty_cloud_has_no_points():
    assert decode_cloud(cloud([]))[0].shape == (0, 3)


def test_a_malformed_cloud_is_refused_with_the_cause():
    good = cloud([(1, 2, 3)])
    with pytest.raises(InputError, match=r"no numeric field 'z' \(its fields: x, y\)"):
        decode_cloud(replace(good, fields=good.fields[:2]))
    with pytest.raises(InputError, match="does not fit its 12 bytes"):
        decode_cloud(replace(good, width=2))


def test_a_real_cloud_with_26_byte_points(real_data):
    raw = (real_data / "messages/pointcloud2_step26.cdr").read_bytes()
    message = TYPESTORE.deserialize_cdr(raw, TOPICS["points"])
    points, kept = decode_cloud(message)
    assert len(points) > 10_000
    expected = [struct.unpack_from("<3f", message.data, 26 * int(index)) for index in kept[::500]]
    np.testing.assert_array_equal(points[::500], expected)
