import re
from pathlib import Path

import numpy as np
import pytest
import torch

from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.errors import InputError
from dense_tta_ros.settings import load_settings

MANUAL = (Path(__file__).parents[1] / "docs/methods.md").read_text("utf-8")
HEAD = "import torch\nfrom dense_tta_ros.methods.method import Method\n"
NOISY_FIT = """
class Own(Method):
    def __init__(self, model):
        super().__init__(model.requires_grad_())

    def loss(self, example):
        image, *points = example.inputs
        inverse = self.model(image + 0.1 * torch.randn_like(image), *points).inverse_depth
        return (1 / inverse.mean() - 2 * example.sparse_depth_m.max()).abs()
"""


def engine(tmp_path, text, name=":Own", **more):
    (tmp_path / "my method.py").write_text(text)
    method = f"{tmp_path}/my method.py{name}"
    return Engine(load_settings({"method": method, "precision": "fp32", **more}))


def run(engine, frame, steps):
    for _ in range(steps):
        assert engine.learn(frame, engine.predict(frame))
    return engine.predict(frame)


def test_the_manuals_example_learns(tmp_path, drive):
    text, name = re.search(r"(?s)```python\n(# flips\.py.*?class (\w+).*?)```", MANUAL).groups()
    own = engine(tmp_path, text, f":{name}", task="segmentation", input_size="84x42", rival_lr=0.01)
    before = own.predict(drive[2].frame)
    assert (run(own, drive[2].frame, 2).uncertainty != before.uncertainty).mean() > 0.9


def test_a_completion_method_is_seeded_saved_and_reset_like_any_other(tmp_path, drive):
    frame = drive[0].frame
    first, again, other = (engine(tmp_path, HEAD + NOISY_FIT, seed=x) for x in (0, 0, 1))
    source_m, state = first.predict(frame).depth_m, torch.get_rng_state()
    learnt_m = run(first, frame, 2).depth_m
    assert torch.equal(torch.get_rng_state(), state)
    assert learnt_m.mean() > source_m.mean()
    torch.rand(1)
    np.testing.assert_array_equal(run(again, frame, 2).depth_m, learnt_m)
    assert (run(other, frame, 2).depth_m != learnt_m).any()

    first.save(tmp_path / "state")
    other.restore(tmp_path / "state")
    np.testing.assert_array_equal(other.predict(frame).depth_m, learnt_m)
    first.reset()
    np.testing.assert_array_equal(first.predict(frame).depth_m, source_m)


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        ("", "", "name the method's class"),
        ("", ":Own", "no attribute 'Own'"),
        ("class Own: ...", ":Own", "must be a subclass of"),
        ("class Own(Method):\n    loss = lambda *_: 0", ":Own", "no parameter requires_grad"),
        (NOISY_FIT.replace("image, *", "image, = "), ":Own", "failed at line 9: ValueError"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, drive, text, name, cause):
    with pytest.raises(InputError, match=cause):
        run(engine(tmp_path, HEAD + text, name), drive[0].frame, 1)


def test_the_guard_keeps_a_harmful_completion_method_from_answering(tmp_path, drive):
    frames = [drive[index].frame for index in (0, 1, 0, 1)]
    guarded, unguarded = (
        engine(tmp_path, HEAD + NOISY_FIT, rival_lr=0.03, **{"guard.enabled": x})
        for x in (True, False)
    )
    source_m = guarded.predict(frames[-1]).depth_m
    np.testing.assert_array_equal([*map(guarded.step, frames)][-1].depth_m, source_m)
    assert "above the source model's" in guarded.guard.last_rollback
    assert np.abs([*map(unguarded.step, frames)][-1].depth_m / source_m - 1).mean() > 0.02


@pytest.mark.parametrize(("rate", "passes"), [(1e-5, True), (1, False)])
def test_the_guard_judges_a_camera_method_by_its_drift(tmp_path, drive, rate, passes):
    text, name = re.search(r"(?s)```python\n(# flips\.py.*?class (\w+).*?)```", MANUAL).groups()
    settings = {"task": "segmentation", "input_size": "84x42", "guard.enabled": True}
    own = engine(tmp_path, text, f":{name}", rival_lr=rate, **settings)
    for index in (0, 1, 0):
        own.step(drive[index].frame)
    assert (own.answered.share, own.guard.rollbacks == 0) == (passes, passes)
