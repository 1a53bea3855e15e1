import json
import shutil

import numpy as np
import pytest

from dense_tta_ros.cli.main import main
from dense_tta_ros.data.sequences import files as sequence_module
from dense_tta_ros.data.sequences.files import packaged_files, read_sequence, sequence_file
from dense_tta_ros.errors import InputError
from dense_tta_ros.settings import SensorSettings

CLEAN = "rounds: 2\nsegments:\n  - {source: drive, weather: fog, frames: 2, depth_range: [1, 50]}\n"


@pytest.fixture
def file(drive_bag, tmp_path):
    (tmp_path / "drive").symlink_to(drive_bag)
    return tmp_path / "sequence.yaml"


def test_bench_plays_each_segment_in_its_own_conditions(file, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDER", str(tmp_path))
    file.write_text(CLEAN + "  - {source: $FOLDER/drive, name: 2011, repeat: 3}\n")
    assert main(["bench", str(file), "--method", "frozen", "--out", str(tmp_path)]) == 0
    segments = json.loads((tmp_path / "results.json").read_text())["runs"][0]["segments"]
    assert [(each["name"], each["round"], each["frames"]) for each in segments] == [
        ("drive fog", 1, 2),
        ("2011", 1, 3),
        ("drive fog", 2, 2),
        ("2011", 2, 3),
    ]


def test_false_returns_are_nearer_and_lidar_can_be_left_out(file, drive):
    file.write_text(
        "segments: [{source: drive, false_returns: 0.3}, {source: drive, name: b, lidar: no}]"
    )
    sprayed, blind = (
        next(x.samples(SensorSettings())).frame for x in read_sequence(file, {}).segments
    )
    true_m = drive[0].frame.sparse_depth_m
    assert np.mean((sprayed.sparse_depth_m < true_m)[true_m > 0]) == pytest.approx(0.3, abs=0.03)
    assert not blind.sparse_depth_m.any()


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"---\nrounds: '2' # twice\nsegments:\n- source: drive/\n  weather: Fog\n  frames: 2.0\n"
        b"  labels:\n  depth_range:\n  - 1e0\n  - 50\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(file, typed):
    file.write_bytes(typed)
    sequence = read_sequence(file, {})
    (conditions,) = (each.conditions for each in sequence.segments)
    assert (sequence.rounds, conditions.name, conditions.frames) == (2, "drive fog", 2)
    assert conditions.depth_range == (1, 50)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs `segments:`"),
        ("segments:\n\t- source: drive", "line 2, is not YAML"),
        ("segments: [{source: drive, frames: 1, frames: 2}]", "duplicate key"),
        ("segments: [{source: drive, wether: fog}]", "segment 1: unknown .* nearest is 'weather'"),
        ("segments: [{source: drive, false_returns: 30}]", "less than or equal to 1"),
        ("segments: [{source: drive}, {source: drive}]", "segment 2: an earlier one has its name"),
        ("segments: [{source: $UNSET_FOLDER/drive}]", "variable that is not set"),
        ("segments: [{source: absent}]", "absent does not exist"),
        ("segments: [{source: drive, crop: 640}]", "expected WIDTHxHEIGHT"),
        ("segments: [{source: drive, corners: 9}]", "`corners` needs `points`"),
        ("segments: [{source: a, data_set: nyu}]", "unknown data_set 'nyu': choose .*nyuv2"),
        ("defaults: {evry: 2}\nsegments: [{source: drive}]", "nearest is 'every'"),
        ("settings: {tsak: depth}\nsegments: [{source: drive}]", "nearest is 'task'"),
        ("segments: !!python/object/apply:os.getpid []", "is not YAML"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(file, text, cause):
    file.write_text(text)
    with pytest.raises(InputError, match=cause):
        read_sequence(file, {})


def test_settings_are_dotted_and_a_segment_overrides_the_defaults(file):
    file.write_text(
        "settings: {task: depth, guard: {enabled: false}}\ndefaults: {source: drive, frames: 2}\n"
        "segments: [{name: a}, {name: b, frames: 1, reset: true}]"
    )
    sequence = read_sequence(file, {})
    assert sequence.settings == {"task": "depth", "guard.enabled": False}
    assert [(x.frames, x.conditions.reset) for x in sequence.segments] == [(2, False), (1, True)]


def test_with_a_data_folder_nothing_is_taken_from_beside_it_or_beside_the_file(file, tmp_path):
    file.write_text(CLEAN)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="empty/drive does not exist"):
        read_sequence(file, {}, tmp_path / "empty")


def test_a_bare_name_is_a_packaged_file_unless_something_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert sequence_file("acdc").match("config/sequences/acdc.yaml")
    (tmp_path / "acdc").mkdir()
    assert [sequence_file(name) for name in ("acdc", "simulated")] == [None, None]
    assert sequence_file("mine.yml").name == "mine.yml"


@pytest.mark.parametrize("library", ["lib/python3.10/site-packages", "."])
def test_packaged_files_are_found_in_an_installation(tmp_path, monkeypatch, library):
    share = tmp_path.resolve() / "share/dense_tta_ros/config/sequences"
    shutil.copytree(sequence_file("acdc").parent, share)
    module = tmp_path / library / "dense_tta_ros/data/sequences/files.py"
    monkeypatch.setattr(sequence_module, "__file__", str(module))
    assert sequence_file("acdc") == share / "acdc.yaml"


@pytest.mark.usefixtures("real_data")
def test_the_shipped_sequences_of_sample_data_open():
    paths = [path for path in packaged_files().values() if "$DENSE_TTA_DATA" in path.read_text()]
    assert paths
    assert all(read_sequence(path, {}).segments for path in paths)
