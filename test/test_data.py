import sqlite3
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from rosbags.rosbag2 import StoragePlugin, Writer

from dense_tta_ros.cli.main import main
from dense_tta_ros.data.datasets.kitti import read_calibration
from dense_tta_ros.data.frames import read_samples
from dense_tta_ros.data.readers import open_source
from dense_tta_ros.errors import InputError
from dense_tta_ros.sensors.clouds import decode_cloud, read_field
from dense_tta_ros.sensors.messages import TOPICS, TYPESTORE, serialize
from dense_tta_ros.sensors.projection import transform_points
from dense_tta_ros.settings import SensorSettings

DAY = "kitti_raw/2011_09_26"


def samples(path, **topics):
    return list(read_samples(open_source(path, topics), SensorSettings()))


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "my folder"
    for part in ("image", "sparse_depth"):
        (root / part).mkdir(parents=True)
    for number in (9, 10):
        cv2.imwrite(
            str(root / f"image/f{number}.png"), np.full((4, 6, 3), (1, 2, number), np.uint8)
        )
        cv2.imwrite(
            str(root / f"sparse_depth/f{number}.png"), np.full((4, 6), 256 * number, np.uint16)
        )
    (root / "K.txt").write_text("50 0 3\n0 50 2\n0 0 1\n")
    return root


def test_a_plain_folder_and_its_bag_give_the_same_frames_in_time_order(folder, tmp_path):
    assert main(["convert", str(folder), "--out", str(tmp_path / "bag")]) == 0
    for path in (folder, tmp_path / "bag"):
        frames = [sample.frame for sample in samples(path)]
        assert [frame.image[0, 0].tolist() for frame in frames] == [[9, 2, 1], [10, 2, 1]]
        assert [frame.sparse_depth_m[0, 0] for frame in frames] == [9, 10]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff50 0 3\r\n0 50 2\r\n\r\n0 0 1",
        "[[50., 0, 3],\n [0, 5e1, 2],\n [0, 0, 1]]",
        "# K\n50;0;3;0;50;2;0;0;1",
    ],
)
def test_intrinsics_are_read_as_people_save_them(folder, text):
    (folder / "K.txt").write_bytes(text.encode())
    assert samples(folder)[0].frame.intrinsics.tolist() == [[50, 0, 3], [0, 50, 2], [0, 0, 1]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("K.txt", b"50,5 0 3\n0 50,5 2\n0 0 1", "nine numbers"),
        ("K.txt", b"50 0 0\n0 50 0\n3 2 1", "nine numbers"),
        ("image/f10.png", b"", "f10.png is not a readable image"),
        (
            "sparse_depth/f10.png",
            cv2.imencode(".png", np.ones((4, 6), np.uint8))[1].tobytes(),
            "16-bit",
        ),
    ],
    ids=["decimal commas", "transposed", "empty image", "8-bit depth"],
)
def test_a_bad_file_is_named_and_no_half_bag_is_left(folder, capsys, name, content, cause):
    (folder / name).write_bytes(content)
    assert main(["convert", str(folder), "--out", str(folder.parent / "bag")]) == 2
    assert cause in capsys.readouterr().err
    assert list(folder.parent.iterdir()) == [folder]


def test_convert_overwrites_nothing(folder, capsys):
    assert main(["convert", str(folder), "--out", str(folder)]) == 2
    assert "exists already" in capsys.readouterr().err
    assert len(samples(folder)) == 2


def test_a_folder_of_several_things_is_told_what_is_inside(folder):
    (folder.parent / "notes").mkdir()
    with pytest.raises(InputError, match=r"inside it are .*my folder"):
        open_source(folder.parent)


def test_bags_are_in_the_form_that_humble_plays(drive_bag):
    metadata = yaml.safe_load((drive_bag / "metadata.yaml").read_text())[
        "rosbag2_bagfile_information"
    ]
    assert (metadata["version"], metadata["storage_identifier"]) == (8, "sqlite3")
    topics = [each["topic_metadata"] for each in metadata["topics_with_message_count"]]
    assert all(isinstance(topic["offered_qos_profiles"], str) for topic in topics)
    with closing(sqlite3.connect(drive_bag / metadata["relative_file_paths"][0])) as database:
        (qos,) = database.execute(
            "SELECT offered_qos_profiles FROM topics WHERE name = '/tf_static'"
        ).fetchone()
    assert yaml.safe_load(qos)[0]["durability"] == 1  # transient local


def test_topics_of_a_users_bag_are_found_or_asked_for(drive_bag, drive, tmp_path):
    names = {
        "image": ["/left/image", "/right/image"],
        "camera_info": ["/left/camera_info", "/right/camera_info"],
        "points": ["/os/points"],
        "tf_static": ["/tf_static"],
    }
    with Writer(tmp_path / "bag", version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        outlets = {
            topic: [
                writer.add_connection(name, TOPICS[topic], typestore=TYPESTORE) for name in each
            ]
            for topic, each in names.items()
        }
        for topic, time_ns, content in open_source(drive_bag).messages():
            for connection in outlets.get(topic, []):
                writer.write(connection, time_ns, serialize(content))
    with pytest.raises(InputError, match="choose one of /left/image, /right/image"):
        open_source(tmp_path / "bag")
    found = samples(tmp_path / "bag", image="right/image")
    np.testing.assert_array_equal(found[-1].frame.sparse_depth_m, drive[-1].frame.sparse_depth_m)


def test_a_rectified_image_stays_rectified_when_its_topic_is_renamed(drive_bag, drive, tmp_path):
    with Writer(tmp_path / "bag", version=9) as writer:
        names = {topic: f"/{topic}" for topic in TOPICS} | {"image": "/image_rect"}
        outlets = {
            topic: writer.add_connection(name, TOPICS[topic], typestore=TYPESTORE)
            for topic, name in names.items()
        }
        for topic, time_ns, content in open_source(drive_bag).first(1).messages():
            if topic == "camera_info":
                content.d = np.array([-0.3, 0.1, 0, 0, 0])
            writer.write(outlets[topic], time_ns, serialize(content))
    assert main(["convert", str(tmp_path / "bag"), "--out", str(tmp_path / "converted")]) == 0
    (sample,) = samples(tmp_path / "converted")
    np.testing.assert_array_equal(sample.frame.sparse_depth_m, drive[0].frame.sparse_depth_m)


def test_ground_truth_may_follow_its_image(drive_bag, drive):
    source = open_source(drive_bag)
    late = sorted(
        source.messages(), key=lambda m: m.time_ns + 250_000_000 * (m.topic == "ground_truth")
    )
    found = read_samples(replace(source, messages=lambda: iter(late)), SensorSettings())
    np.testing.assert_array_equal(
        [each.truth_m for each in found], [each.truth_m for each in drive]
    )


def test_a_recording_with_no_transform_says_so(drive_bag):
    source = open_source(drive_bag)
    without = replace(
        source, messages=lambda: (m for m in source.messages() if m.topic != "tf_static")
    )
    with pytest.raises(InputError, match="TF does not connect"):
        list(read_samples(without, SensorSettings()))


def test_kitti_calibration_is_the_devkits_product(real_data):
    def entry(name, key):
        line = next(
            line
            for line in (real_data / DAY / name).read_text().splitlines()
            if line.startswith(key)
        )
        return np.array(line.split()[1:], float).reshape(3, -1)

    point = np.array([12.0, -3, 0.5])
    rigid = (
        entry("calib_velo_to_cam.txt", "R:") @ point + entry("calib_velo_to_cam.txt", "T:")[:, 0]
    )
    rectified = entry("calib_cam_to_cam.txt", "R_rect_00") @ rigid
    expected = entry("calib_cam_to_cam.txt", "P_rect_02") @ [*rectified, 1]
    intrinsics, extrinsics = read_calibration(real_data / DAY)
    np.testing.assert_allclose(
        intrinsics @ transform_points(extrinsics, point[None])[0], expected, rtol=1e-5
    )


def test_projected_kitti_scans_agree_with_the_official_depth(real_data):
    drive = "2011_09_26_drive_0001_sync"
    official = sorted((real_data / "kitti_depth/train" / drive).rglob("*.png"))
    for sample, path in zip(samples(real_data / DAY / drive), official, strict=True):
        truth_m, sparse_m = (
            cv2.imread(str(path), cv2.IMREAD_UNCHANGED) / 256,
            sample.frame.sparse_depth_m,
        )
        both = (truth_m > 0) & (sparse_m > 0)
        assert np.median(np.abs(sparse_m - truth_m)[both]) < 0.1


@pytest.mark.parametrize("drive", ["0001", "0013"])
def test_kitti_rings_are_beams(real_data, drive):
    messages = open_source(real_data / DAY / f"2011_09_26_drive_{drive}_sync").messages()
    cloud = next(message.content for message in messages if message.topic == "points")
    (x, y, z), ring = decode_cloud(cloud)[0].T, read_field(cloud, "ring")
    elevation = np.arctan2(z - 0.15, np.hypot(x, y))
    medians = [np.median(elevation[ring == each]) for each in range(ring.max() + 1)]
    assert 40 <= len(medians) <= 65
    assert np.median(np.diff(medians)) == pytest.approx(-np.deg2rad(0.4), rel=0.3)


def test_driving_stereo_has_its_left_camera_and_depth_in_metres(real_data):
    found = samples(real_data / "drivingstereo")
    assert len(found) == 10
    assert found[0].frame.focal_px == pytest.approx(1003.556)
    assert 5 < np.median(found[0].truth_m[found[0].truth_m > 0]) < 50
