"""Freezing, resetting, saving and restoring what an engine has learnt."""

import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.errors import InputError
from dense_tta_ros.models.completion.checkpoint import load_checkpoint, save_checkpoint
from dense_tta_ros.models.files import PACKAGED, read_tensors
from dense_tta_ros.settings import load_settings

CAMERA = {"input_size": "288x112", "svdp.min_shift": 0}
SAVING_FOREVER = """
import sys
from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.settings import load_settings
engine = Engine(load_settings({"precision": "fp32", "device": "cpu"}))
engine.restore(sys.argv[1])
while True:
    engine.save(sys.argv[1])
    print(flush=True)
"""


def engine(**settings):
    return Engine(load_settings({"precision": "fp32", "device": "cpu", **settings}))


def teach(engine, drive, indices=(0, 1, 8, 9, 8, 9, 8, 9)):
    frames = [drive[index].frame for index in indices]
    return [engine.learn(frame, engine.predict(frame)) for frame in frames]


@pytest.fixture(scope="module")
def saved(drive, tmp_path_factory):
    taught, path = engine(), tmp_path_factory.mktemp("state") / "state.safetensors"
    teach(taught, drive)
    taught.save(path)
    return taught, path.read_bytes()


@pytest.fixture
def path(saved, tmp_path):
    (tmp_path / "state.safetensors").write_bytes(saved[1])
    return tmp_path / "state.safetensors"


def test_a_restored_engine_answers_as_the_saved_one_in_each_domain_and_learns_on(
    saved, path, drive
):
    restored = engine()
    fresh = restored.predict(drive[9].frame)
    restored.restore(path)
    assert not np.array_equal(restored.predict(drive[9].frame).depth_m, fresh.depth_m)
    for sample in (drive[0], drive[9]):
        ours, theirs = restored.predict(sample.frame), saved[0].predict(sample.frame)
        np.testing.assert_array_equal(ours.depth_m, theirs.depth_m)
        np.testing.assert_array_equal(ours.uncertainty_m, theirs.uncertainty_m)
    assert all(teach(restored, drive, (8, 9)))
    assert restored.memory[0].trust == 1


@pytest.mark.parametrize("task", ["depth", "segmentation"])
def test_the_state_of_a_camera_model_comes_back_whole(drive, tmp_path, task):
    taught, restored = (engine(task=task, **CAMERA) for _ in "ab")
    teach(taught, drive, (0, 1, 0))
    taught.save(tmp_path / "state")
    restored.restore(tmp_path / "state")
    assert not torch.equal(taught.memory[0].served, taught.guard.source)
    for part in ("served", "examined", "base"):
        assert torch.equal(*(getattr(each.memory[0], part) for each in (taught, restored)))
    with pytest.raises(InputError, match=r"another method, svdp\.trained or svdp\.prompt_share"):
        engine(task=task, **CAMERA, **{"svdp.prompt_share": 0.01}).restore(tmp_path / "state")


def test_freezing_keeps_the_answers_and_a_reset_starts_the_optimiser_afresh_too(drive):
    used, fresh = engine(), engine()
    teach(used, drive)
    used.frozen, before = True, used.predict(drive[9].frame).depth_m
    assert not any(teach(used, drive))
    np.testing.assert_array_equal(used.predict(drive[9].frame).depth_m, before)

    used.reset()
    used.frozen, used.guard._learner._rng = False, np.random.default_rng(0)
    for each in (used, fresh):
        teach(each, drive, (8, 7, 8))
    assert torch.equal(used.guard._learner.flat.values, fresh.guard._learner.flat.values)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)


def with_version_2(path):
    tensors, metadata = read_tensors(path)
    save_file({x: y.clone() for x, y in tensors.items()}, path, metadata | {"version": "2"})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: torch.save({}, path), "is damaged"),
        (flip_a_bit, "checksum is wrong"),
        (with_version_2, "version 2, from a newer release"),
        (
            lambda x: x.write_bytes((PACKAGED / "completion.safetensors").read_bytes()),
            "not adapted",
        ),
    ],
)
def test_a_spoilt_file_is_neither_loaded_nor_overwritten(saved, path, spoil, cause):
    spoil(path)
    before, memory = path.read_bytes(), saved[0].memory
    for act in (saved[0].restore, saved[0].save):
        with pytest.raises(InputError, match=cause):
            act(path)
    assert path.read_bytes() == before
    assert saved[0].memory is memory


def test_state_from_another_model_is_refused(path, tmp_path):
    checkpoint = load_checkpoint("")
    checkpoint.model.head.bias.data[0] += 1e-3
    save_checkpoint(checkpoint, tmp_path / "other.safetensors")
    other = engine(model=str(tmp_path / "other.safetensors"))
    for act in (other.restore, other.save):
        with pytest.raises(InputError, match="another model"):
            act(path)


def test_whenever_a_save_is_cut_off_the_file_is_whole(saved, path):
    command = [sys.executable, "-c", SAVING_FOREVER, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as saver:
        saver.stdout.readline()
        deadline = time.monotonic() + 30
        while not list(path.parent.glob(".*.draft")):
            assert time.monotonic() < deadline
        saver.kill()
    restored = engine()
    restored.restore(path)
    assert torch.equal(restored.memory[0].served, saved[0].memory[0].served)
    restored.save(path)
    assert list(path.parent.iterdir()) == [path]


def test_only_some_settings_change_at_run_time(saved):
    with pytest.raises(InputError, match="seed cannot change"):
        saved[0].change(saved[0].settings.model_copy(update={"seed": 3}))
