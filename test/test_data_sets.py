import math
import shutil
import tracemalloc
from dataclasses import replace

import downloads
import numpy as np
import pytest
from downloads import write

from dense_tta_ros.benchmark.reference import with_reference
from dense_tta_ros.benchmark.runner import benchmark
from dense_tta_ros.cli.main import main
from dense_tta_ros.data.frames import read_samples
from dense_tta_ros.data.readers import find_recordings, open_source
from dense_tta_ros.data.sampling import sampled_points
from dense_tta_ros.data.sequences.files import read_sequence, sequence_file
from dense_tta_ros.data.sequences.framing import cropped, resized
from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame, Sample
from dense_tta_ros.sensors.projection import pinhole, unproject
from dense_tta_ros.settings import SensorSettings, load_settings

SENSORS = SensorSettings()
DRIVE = downloads.drive_name()
TINY_MODELS = """
import torch

def segmentation():
    return torch.nn.Conv2d(3, 19, 8, 8)

def depth():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 1, 8, 8), torch.nn.Softplus())
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("my data")
    for name in ("acdc", "cityscapes", "driving_stereo", "void", "nyuv2", "scenenet", "scannet"):
        getattr(downloads, name)(root / name)
    downloads.kitti_selection(root / "kitti")
    for drive, split in ((1, "train"), (2, "val")):
        downloads.kitti_raw(root / "kitti/raw", drive=drive)
        downloads.kitti_maps(root / "kitti/data_depth_annotated", split, drive, [drive])
    downloads.kitti_maps(root / "kitti/data_depth_velodyne", "val", 2, [2], "velodyne_raw", 12)
    return root


def samples(path):
    return list(read_samples(open_source(path), SENSORS))


def depths(values):
    return np.unique(values[values > 0].round(3)).tolist()


def packaged(name, root):
    return read_sequence(sequence_file(name), {}, root)


def own(tmp_path, segment, root):
    write(tmp_path / "own.yaml", f"segments: [{{{segment}}}]")
    return read_sequence(tmp_path / "own.yaml", {}, root).segments[0]


@pytest.mark.parametrize(
    ("part", "expected", "input_m", "truth_m"),
    [
        ("kitti/data_depth_annotated/train", [1], [10], [11]),
        (f"kitti/data_depth_annotated/train/{DRIVE}", [1], [10], [11]),
        ("kitti/data_depth_annotated/val", [2], [12], [11]),
        ("kitti/data_depth_velodyne/val", [2], [12], [11]),
        ("kitti/depth_selection", [2, 3], [10], [11]),
        ("driving_stereo/rainy", [1, 2], [], [20]),
        ("void/void_release/void_1500/test_image.txt", [2, 4], [2], [2]),
        ("nyuv2/val", [1, 2], [2.5], [2.5]),
        ("scannet", [9, 10, 9, 10], [1.5], [1.5]),
    ],
)
def test_depth_sets_give_their_frames_in_order_and_in_metres(
    data, part, expected, input_m, truth_m
):
    found = samples(data / part)
    assert np.allclose([x.frame.image[0, 0, 0] for x in found], expected, atol=1)
    assert open_source(data / part).frames == len(found) == len(expected)
    for sample in found:
        assert (depths(sample.frame.sparse_depth_m), depths(sample.truth_m)) == (input_m, truth_m)


def test_each_selected_kitti_frame_has_its_own_camera(data):
    assert [x.frame.intrinsics[0, 2] for x in samples(data / "kitti/depth_selection")] == [2, 3]


@pytest.mark.parametrize("part", ["acdc/rgb_anon/fog/train", "cityscapes/leftImg8bit/train"])
def test_labels_become_train_ids_and_survive_a_bag(data, part, tmp_path):
    assert main(["convert", str(data / part), "--out", str(tmp_path / "bag")]) == 0
    assert open_source(data / part).scheme().name == "trainids"
    for found in (samples(data / part), samples(tmp_path / "bag")):
        assert [x.frame.image[0, 0, 0] for x in found] == [1, 2]
        assert [x.labels[[0, -1], 0].tolist() for x in found] == [[0, 13]] * 2


def test_a_sens_file_reads_as_its_export(data):
    packed, exported = (samples(x)[1] for x in sorted((data / "scannet/scans_test").iterdir()))
    assert packed.frame.intrinsics.tolist() == [[577, 0, 319.5], [0, 577, 239.5], [0, 0, 1]]
    np.testing.assert_array_equal(packed.frame.intrinsics, exported.frame.intrinsics)
    np.testing.assert_array_equal(packed.frame.sparse_depth_m, exported.frame.sparse_depth_m)
    np.testing.assert_allclose(packed.frame.image, exported.frame.image, atol=2)


def test_a_damaged_sens_file_is_read_or_refused_but_never_crashes(data, tmp_path):
    whole = next((data / "scannet").rglob("*.sens")).read_bytes()
    rng, refused = np.random.default_rng(0), 0
    for place in [0, 4, 11, 274, 282, 290, 293, 297, 301, 309, 390, 397, 405, 410, len(whole) - 9]:
        for content in (whole[:place], whole[:place] + rng.bytes(1) + whole[place + 1 :]):
            write(tmp_path / "scene.sens", content)
            try:
                assert len(samples(tmp_path)) == 2
            except InputError:
                refused += 1
    assert refused >= 25


def test_scenenet_ray_lengths_to_a_wall_become_one_depth(tmp_path):
    # The devkit's rays: through the centres of the pixels, over 60 by 45 degrees.
    x = math.tan(math.radians(30)) * np.linspace(-319 / 320, 319 / 320, 320)
    y = math.tan(math.radians(22.5)) * np.linspace(-239 / 240, 239 / 240, 240)
    wall_m = 3 * np.stack([*np.meshgrid(x, y), np.ones((240, 320))], -1)
    downloads.scenenet(tmp_path, np.rint(1000 * np.linalg.norm(wall_m, axis=2)).astype(np.uint16))
    found = samples(tmp_path / "val")
    assert np.allclose([x.frame.image[0, 0, 0] for x in found], [25, 100, 0], atol=1)
    points_m = unproject(found[0].truth_m, found[0].frame.intrinsics)
    np.testing.assert_allclose(points_m, wall_m.reshape(-1, 3), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "segments"),
    [
        ("acdc", ["fog", "night", "rain", "snow"] * 3),
        ("acdc_single", ["fog", "night", "rain", "snow"]),
        ("driving_stereo", ["foggy", "rainy", "sunny", "cloudy"] * 3),
        ("driving_stereo_single", ["foggy", "rainy", "sunny", "cloudy"]),
        ("kitti", ["clear", "fog", "night", "rain", "snow", "16 beams", "8 beams"] * 3),
        ("void_nyuv2", ["NYUv2"]),
        ("void_scenenet", ["SceneNet"]),
        ("void_scannet", ["ScanNet"]),
        ("void_indoor", ["NYUv2", "SceneNet", "ScanNet"]),
    ],
)
def test_each_packaged_protocol_runs(data, tmp_path, name, segments):
    sequence = packaged(name, data)
    conditions = [each.conditions for each in sequence.segments]
    assert [each.name for each in conditions] * sequence.rounds == segments
    assert {each.reset for each in conditions} == {name.endswith(("single", "indoor"))}
    write(tmp_path / "tiny.py", TINY_MODELS)
    task = sequence.settings["task"]
    tiny = {"method": "frozen", "model": f"{tmp_path}/tiny.py:{task}", "precision": "fp32"}
    chosen = {"method": "interpolate"} if task == "completion" else tiny
    settings = load_settings(sequence.settings | chosen)
    (run,) = benchmark(replace(sequence.first(1), rounds=1), [settings])["runs"]
    assert len(run["segments"]) == len(conditions)
    assert all(each.keys() & {"miou", "mae_mm"} for each in run["segments"])


@pytest.mark.parametrize(
    ("name", "shape", "fewest", "most"),
    [
        ("void_nyuv2", (416, 576), 500, 500),
        ("void_scenenet", (240, 320), 370, 384),
        ("void_scannet", (448, 608), 1450, 1500),
    ],
)
def test_the_papers_points_are_the_same_on_every_pass(data, name, shape, fewest, most):
    first, second = (
        next(packaged(name, data).segments[0].samples(SENSORS)).frame.sparse_depth_m
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
    assert first.shape == shape
    assert fewest <= np.count_nonzero(first) <= most


def test_clustered_points_lie_on_edges_that_have_depth():
    image, depth_m = np.zeros((80, 120, 3), np.uint8), np.ones((80, 120), np.float32)
    image[:, 60:], depth_m[:20] = 255, 0
    row, column = np.nonzero(sampled_points(image, depth_m, 20, corners=200))
    assert len(row) >= 18
    assert (row >= 20).all()
    assert (abs(column - 60) <= 3).all()
    assert not sampled_points(image, 0 * depth_m, 20, corners=200).any()


@pytest.mark.parametrize("seed", range(5))
def test_points_stay_where_they_are_in_space_when_a_frame_is_resized_and_cropped(seed):
    rng, sparse_m = np.random.default_rng(seed), np.zeros((60, 80), np.float32)
    sparse_m[rng.integers(35, 55), rng.integers(30, 50)] = 1
    image = np.dstack([255 * sparse_m] * 3).astype(np.uint8)
    before = Sample(Frame(image, sparse_m, pinhole(50, (60, 80))), sparse_m, labels=image[..., 0])
    after = cropped(resized(before, 240, 180), *rng.integers(160, 180, 2), bottom=bool(seed % 2))
    (expected_m,) = unproject(sparse_m, before.frame.intrinsics)
    for each in (after.frame.sparse_depth_m, after.truth_m, after.labels / 255):
        assert unproject(each, after.frame.intrinsics).mean(0) == pytest.approx(
            expected_m, abs=1e-5
        )
    assert after.frame.image[after.frame.sparse_depth_m > 0].min() == 255


@pytest.mark.parametrize(
    ("name", "places", "root"),
    [
        ("acdc", {"images": "rgb_anon_trainvaltest", "labels": "gt_trainval"}, "."),
        ("acdc", {"images": "rgb_anon_trainvaltest", "labels": "gt_trainval/gt_trainval"}, ".."),
        ("acdc", {"images": "rgb_anon", "labels": "gt", "suffix": ".jpg"}, "."),
        ("acdc", {}, "rgb_anon"),
        ("driving_stereo", {"images": "{0}/{0}", "depths": "{0}/{0}"}, "."),
        ("driving_stereo", {"images": "{0}/left-image-half-size/{0}"}, "foggy"),
        ("driving_stereo", {"images": "left-image-half-size/{}", "depths": "depth/{}"}, ".."),
    ],
)
def test_a_download_is_found_however_it_was_unpacked(tmp_path, name, places, root):
    getattr(downloads, name)(tmp_path / "download", **places)
    write(tmp_path / "download/__MACOSX/foggy/left-image-half-size/._a.jpg", b"")
    for segment in packaged(name, (tmp_path / "download" / root).resolve()).segments:
        found = list(segment.samples(SENSORS))
        assert [x.labels is not None or x.truth_m is not None for x in found] == [True, True]


def test_a_wrong_folder_is_shown_what_was_expected(data, tmp_path):
    root = tmp_path / "wrong"
    with pytest.raises(InputError, match=r"--data ROOT.*rgb_anon/fog\|night"):
        packaged("acdc", None)
    with pytest.raises(InputError, match="wrong does not exist"):
        packaged("acdc", root)
    root.mkdir()
    with pytest.raises(InputError, match=r"(?s)is not a bag.*velodyne_points.*gtFine.*\.sens"):
        open_source(root)
    with pytest.raises(InputError, match=r"does not hold kitti: expected DATE/DATE_drive"):
        packaged("kitti", root)
    shutil.copytree(data / "acdc/rgb_anon", root / "a/rgb_anon")
    with pytest.raises(InputError, match=r"no references: expected .*gt/fog\|night"):
        packaged("acdc", root)
    shutil.copytree(data / "acdc", root / "b")
    with pytest.raises(InputError, match=r"both .*a/rgb_anon.* and .*b/rgb_anon"):
        packaged("acdc", root)
    with pytest.raises(InputError, match=r"inside it are .*train_image.txt, .*test_image.txt"):
        open_source(data / "void")


def test_training_on_a_whole_download_leaves_out_its_other_splits(data):
    def found(name):
        return [str(path.relative_to(data / name)) for path in find_recordings(data / name)]

    assert found("cityscapes") == ["leftImg8bit/train"]
    assert found("nyuv2") == ["train"]
    assert found("void") == ["void_release/void_1500/train_image.txt"]
    assert found("kitti") == ["data_depth_annotated/train"]
    assert found("nyuv2/val") == ["."]


def test_kitti_drives_of_two_days_keep_their_calibrations_and_skip_lost_scans(tmp_path):
    downloads.kitti_raw(tmp_path / DRIVE, lost=[1], days=tmp_path / "2011_09_26_calib")
    downloads.kitti_raw(tmp_path, "2011_09_28", frames=[3, 4], wall_m=12)
    segment = own(tmp_path, "data_set: kitti, source: .", tmp_path)
    found = [
        (x.frame.image[0, 0, 0], *depths(x.frame.sparse_depth_m)) for x in segment.samples(SENSORS)
    ]
    assert found == [(0, 10), (2, 10), (3, 12), (4, 12)]
    assert not segment.source.has_truth
    alone = samples(tmp_path / DRIVE)
    assert alone[1].frame.stamp_ns - alone[0].frame.stamp_ns == 200_000_000


def test_kitti_is_scored_on_the_official_validation_maps_where_they_are(data):
    (sample,) = packaged("kitti", data / "kitti").segments[0].samples(SENSORS)
    assert (sample.frame.image[0, 0, 0], sample.frame.shape) == (2, (352, 1216))
    assert (depths(sample.frame.sparse_depth_m), depths(sample.truth_m)) == ([10], [11])


@pytest.mark.parametrize(("root", "whole"), [("kitti", 32), ("kitti/raw", 24)])
def test_fewer_beams_thin_the_input_by_rings_and_leave_the_reference(data, tmp_path, root, whole):
    def first(step):
        segment = own(tmp_path, f"data_set: kitti, source: ., beam_step: {step}", data / root)
        segment = replace(segment, source=with_reference(segment.source, SENSORS))
        sample = next(segment.samples(SENSORS))
        return np.flatnonzero(sample.frame.sparse_depth_m.any(1)), sample.truth_m

    (rows, truth_m), (fewer_rows, same_m) = first(1), first(8)
    assert len(rows) == whole  # a ring is one row of the wall
    np.testing.assert_array_equal(fewer_rows, rows[:: whole // 4])
    np.testing.assert_array_equal(truth_m, same_m)


def test_a_depth_image_is_thinned_by_bands(data, tmp_path):
    whole, thin = (
        next(
            own(tmp_path, f"source: data_depth_annotated/val, beam_step: {step}", data).samples(
                SENSORS
            )
        )
        for step in (1, 4)
    )
    share = thin.frame.sparse_depth_m.sum() / whole.frame.sparse_depth_m.sum()
    assert share == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(thin.truth_m, whole.truth_m)


def test_skipped_frames_are_not_read(tmp_path):
    drive = downloads.kitti_raw(tmp_path, frames=range(4))
    write(drive / "image_02/data/0000000001.png", b"not a picture")
    segment = own(tmp_path, f"source: {DRIVE}, every: 2", tmp_path)
    assert [x.frame.image[0, 0, 0] for x in segment.samples(SENSORS)] == [0, 2]
    assert segment.frames == 2


def test_a_bag_is_played_one_frame_in_three(drive_bag, drive):
    found = list(read_samples(open_source(drive_bag).every(3), SENSORS))
    np.testing.assert_array_equal([x.truth_m for x in found], [x.truth_m for x in drive[::3]])


def test_a_large_tree_is_opened_without_keeping_its_files_names(tmp_path):
    for number in range(100):
        write(tmp_path / f"first/photo/{number}.jpg", b"")
        write(tmp_path / f"first/depth/{number}.png", b"")
    (tmp_path / "0").mkdir()
    for number in range(50):
        (tmp_path / f"0/{number}").symlink_to(tmp_path / "first")
    tracemalloc.start()
    try:
        source = open_source(tmp_path / "0")
        kept_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert source.frames == 5000
    assert kept_bytes < 100_000


def test_the_kitti_protocol_opens_the_real_drives(real_data):
    hidden, official = (packaged("kitti", real_data / x).segments[-1] for x in ("kitti_raw", "."))
    assert (hidden.frames, official.frames) == (75, 3)
    sample = next(official.samples(SENSORS))
    both = (sample.truth_m > 0) & (sample.frame.sparse_depth_m > 0)
    assert np.median(np.abs(sample.frame.sparse_depth_m - sample.truth_m)[both]) < 0.1
    assert 1500 < np.count_nonzero(sample.frame.sparse_depth_m) < 3500
