from dataclasses import replace

import numpy as np
import pytest

from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.errors import InputError
from dense_tta_ros.settings import load_settings

BRIGHTEST_CHANNEL = """
import torch

def build():
    layer = torch.nn.Conv2d(3, 19, 1)
    layer.bias.data.zero_()
    layer.weight.data = torch.eye(19, 3)[..., None, None]
    return layer
"""
RED_IS_FAR = """
import torch
from neighbour import METRES

def make():
    layer = torch.nn.Conv2d(3, 1, 1, bias=False)
    layer.weight.data = torch.tensor([METRES, 0, 0]).view(1, 3, 1, 1)
    layer.focal_px = 210
    return layer
"""


def engine(tmp_path, task, text, function="build", **more):
    (tmp_path / "my model.py").write_text(text)
    model = f"{tmp_path}/my model.py:{function}"
    return Engine(load_settings({"task": task, "model": model, "precision": "fp32", **more}))


def test_a_segmenter_gets_plain_rgb_and_is_adapted(tmp_path, drive):
    image = np.random.default_rng(0).permuted(
        np.full((224, 576, 3), (9, 99, 200), np.uint8), axis=2
    )
    frame, adapting = (
        replace(drive[0].frame, image=image),
        engine(tmp_path, "segmentation", BRIGHTEST_CHANNEL),
    )
    answer = adapting.predict(frame)
    np.testing.assert_array_equal(answer.labels, image.argmax(2))
    assert adapting.learn(frame, answer)


def test_a_depth_model_gives_metres_corrected_for_its_focal_length(tmp_path, drive):
    (tmp_path / "neighbour.py").write_text("METRES = 50.0")
    frame = replace(drive[0].frame, image=drive[0].frame.image.clip(1))  # 420 px
    answer = engine(tmp_path, "depth", RED_IS_FAR, "make", method="frozen").predict(frame)
    np.testing.assert_allclose(answer.depth_m, (100 * (frame.image[..., 0] / 255)).clip(0.2), 1e-3)
    assert answer.supported.all()


@pytest.mark.parametrize("mark", ["0.0", "float('inf')"])
def test_pixels_that_a_depth_model_marks_invalid_are_not_published(tmp_path, drive, mark):
    text = f"""
import torch

class Model(torch.nn.Conv2d):
    def forward(self, rgb):
        depth = 5 + super().forward(rgb.view(-1).view_as(rgb))
        depth[..., :32, :] = {mark}
        return depth

build = lambda: Model(3, 1, 1)
"""
    adapting = engine(tmp_path, "depth", text)
    answer = adapting.predict(drive[0].frame)
    assert answer.supported.all(1).tolist() == [False] * 32 + [True] * 192
    assert adapting.learn(drive[0].frame, answer)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1", "no attribute 'build'"),
        ("def build():\n    return 1 / 0", "failed at line 2: ZeroDivisionError"),
        ("def build():\n    return 3", "must return a torch.nn.Module"),
        ("from torch.nn import *\nbuild = lambda: Conv2d(3, 20, 1)", r"\(B, 19, h, w\) logits"),
        ("from torch.nn import *\nbuild = lambda: Conv2d(4, 19, 1)", "fails on a test image"),
    ],
)
def test_a_broken_contract_stops_start_up_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        engine(tmp_path, "segmentation", text)
