from dataclasses import replace

import numpy as np
import pytest

from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors import messages as build
from dense_tta_ros.sensors.assembler import Assembler, UnplacedCloudError
from dense_tta_ros.settings import SensorSettings

K = np.array([[100.0, 0, 20], [0, 100, 15], [0, 0, 1]])
HEAD = build.header(10**9, "camera")
IMAGE = build.image_message(np.zeros((30, 40, 3), np.uint8), HEAD)
INFO = build.camera_info_message(K, (30, 40), HEAD)


def assemble(ranges_topic, ranges, **settings):
    assembler = Assembler(SensorSettings(**settings))
    for topic, message in (("image", IMAGE), (ranges_topic, ranges), ("camera_info", INFO)):
        assembler.add(topic, message)
    return assembler


def cloud_at(time_ns):
    return build.cloud_message(np.float32([[10, 0, 0]]), build.header(time_ns, "lidar"))


def test_the_extrinsics_setting_is_the_lidars_pose_in_the_camera():
    frame = (
        assemble("points", cloud_at(10**9), extrinsics="0.5 0 0 0.5 -0.5 0.5 0.5").take().decode()
    )
    assert frame.sparse_depth_m[15, 25] == pytest.approx(10)
    assert (frame.stamp_ns, frame.frame_id) == (10**9, "camera")


def test_a_steady_offset_is_measured_and_can_be_set():
    apart = assemble("points", cloud_at(4 * 10**9))
    assert apart.take() is None
    assert "-3.000 s" in apart.explain_silence("points")
    assert assemble(
        "points", cloud_at(4 * 10**9), range_offset_s=-3, extrinsics="0 0 0 0 0 0 1"
    ).take()


def test_silent_topics_are_named():
    assert "on sparse_depth" in assemble("points", cloud_at(0)).explain_silence("sparse_depth")


def test_sparse_depth_of_another_size_is_refused():
    capture = assemble(
        "sparse_depth", build.image_message(np.ones((3, 4), np.float32), HEAD)
    ).take()
    with pytest.raises(InputError, match="4x3 but the image is 40x30"):
        capture.decode()


def test_a_stream_that_stops_is_named_and_not_blamed_on_stamps():
    assembler = assemble("points", cloud_at(10**9), extrinsics="0 0 0 0 0 0 1")
    assert assembler.take()
    assert assembler.explain_silence("points") is None
    assembler.add("image", IMAGE)
    assert assembler.explain_silence("points") == "nothing is arriving on points"


def test_depth_pairs_with_a_lidar_while_there_is_one_and_answers_every_image_otherwise():
    assembler = Assembler(SensorSettings(extrinsics="0 0 0 0 0 0 1"), task="depth")
    assembler.add("camera_info", INFO)
    paired = {}
    for index in range(30):
        if 5 <= index < 15:
            assembler.add("points", cloud_at(index * 10**8))
        assembler.add("image", replace(IMAGE, header=build.header(index * 10**8, "camera")))
        while capture := assembler.take():
            paired[build.stamp_ns(capture.image) // 10**8] = capture.ranges is not None
    assert paired == {index: 5 <= index < 15 for index in (*range(15), *range(19, 30))}


def test_a_cloud_with_no_transform_does_not_cost_depth_its_image():
    assembler = Assembler(SensorSettings(), task="depth")
    for topic, message in (("camera_info", INFO), ("points", cloud_at(10**9)), ("image", IMAGE)):
        assembler.add(topic, message)
    with pytest.raises(UnplacedCloudError, match="TF does not connect"):
        assembler.take()
    assert not assembler.take().decode().sparse_depth_m.any()
