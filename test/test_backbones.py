import argparse
import hashlib
import re
import zlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.ndimage import map_coordinates

from dense_tta_ros.cli.main import main
from dense_tta_ros.engine.engine import Engine
from dense_tta_ros.errors import InputError
from dense_tta_ros.frame import Frame, Sample
from dense_tta_ros.inference.completion import CompletionPredictor
from dense_tta_ros.methods.learner import Replica
from dense_tta_ros.methods.method import Frozen
from dense_tta_ros.models.completion import nlspn, regressor
from dense_tta_ros.models.completion.checkpoint import FAMILIES, load_checkpoint
from dense_tta_ros.models.completion.costdcnet import CostDcNet
from dense_tta_ros.models.completion.msg_chn import MsgChn
from dense_tta_ros.models.completion.published import read_published
from dense_tta_ros.models.completion.sparse_conv import SparseConv, find_pairs, halved
from dense_tta_ros.models.layers import outputs_of
from dense_tta_ros.sensors.projection import pinhole
from dense_tta_ros.settings import load_settings
from dense_tta_ros.training import batches, prepare

CPU = torch.device("cpu")
NAMES = ("msg-chn", "nlspn", "costdcnet")
# Of the names and shapes in the authors' own state dicts.
LAYOUTS = {"msg-chn": "d1188995eef5", "nlspn": "825037f75c0b", "costdcnet": "eb12f2aeac6a"}
# Depth at PIXELS of `scene()`, under `authors_weights`. The first two are from the authors' code.
# The third is from ours, as it stood when it was checked with the released weights.
PIXELS = ([0, 9, 20, 31], [0, 30, 11, 47])
DEPTHS_M = {
    "msg-chn": [10.15523, 9.94355, 9.90829, 7.98784],
    "nlspn": [5.26174, 6.06959, 4.16094, 2.06756],
    "costdcnet": [5.05161, 5.08564, 5.01848, 4.90452],
}


def scene(shape=(32, 48), share=0.2, seed=0):
    rng = np.random.default_rng(seed)
    depth_m = np.linspace(8, 2, shape[0], dtype=np.float32)[:, None] + np.zeros(shape, np.float32)
    chosen = rng.random(shape) < share
    chosen[-1, -1] = True
    image = rng.integers(256, size=(*shape, 3), dtype=np.uint8)
    return Frame(image, depth_m * chosen, pinhole(100, shape))


def frozen(model):
    return CompletionPredictor(Replica(Frozen(model), CPU, torch.float32, 0))


def answer(model, frame):
    return frozen(model.eval()).predict(frame)


def costdcnet_names(key):
    for ours, theirs in {
        r"(inc|down\d|up\d)\.": r"\1.double_conv.",
        r"(down\d)\.": r"\1.maxpool_conv.1.",
        r"(up\d)\.": r"\1.conv.",
        r"(enc3d.*(bn0|norm\d|downsample\.1))\.": r"\1.bn.",
        r"(block\d)\.": r"\1.0.",
        "projection": "conv2.kernel",
    }.items():
        key = re.sub(ours, theirs, key)
    return {key, key.replace("downsample.1", "norm3")} if "enc2d" in key else {key}


def authors_weights(name):
    """Seed each tensor by its name, and lay them out as the authors do."""
    weights = {}
    with torch.device("meta"):
        state = FAMILIES[name]().state_dict()
    for key, like in state.items():
        if key in ("range_m", "prop_layer.legacy", "prop_layer.preserve_input"):
            continue
        noise = np.random.default_rng(zlib.crc32(key.encode())).random(like.shape, np.float32)
        each = torch.as_tensor(noise) * 2 - 1
        if like.ndim > 1:
            each *= ((1.5 if name == "nlspn" else 3) / like[0].numel()) ** 0.5
        else:
            each = each / 10 + key.endswith(("weight", "var", "const"))
        if key.endswith(("prdct.3.bias", "id_dec0.0.bias")):
            each += 3  # so that the depth is positive
        if key.endswith("conv_offset_aff.bias"):
            each[16:] += 2  # negative affinities diverge
        names = costdcnet_names(key) if name == "costdcnet" else {key}
        weights |= dict.fromkeys(names, each.to(like.dtype))
    if name == "nlspn":
        constants = {"w": torch.ones(1, 1, 3, 3), "w_conf": torch.ones(1, 1, 1, 1)}
        weights |= {f"prop_layer.{x}": y for x, y in (constants | {"b": torch.zeros(1)}).items()}
    return weights


def layout(weights):
    described = sorted((key, tuple(each.shape)) for key, each in weights.items())
    return hashlib.sha256(repr(described).encode()).hexdigest()[:12]


@pytest.mark.parametrize(
    ("name", "parameters"), [("msg-chn", 363_971), ("nlspn", 26_231_779), ("costdcnet", 1_900_160)]
)
def test_an_authors_checkpoint_gives_their_depth(tmp_path, name, parameters):
    weights, path = authors_weights(name), tmp_path / "model.pth.tar"
    assert layout(weights) == LAYOUTS[name]
    if name == "costdcnet":
        for part in ("enc2d", "enc3d", "unet3d"):
            own = {x.replace(part, "module"): y for x, y in weights.items() if x.startswith(part)}
            torch.save(own, (path := tmp_path) / f"{part}.pth")
    else:  # in the format of the torch of their day
        saved = {"net": weights, "epoch": 20, "args": argparse.Namespace(prop_time=18)}
        torch.save(saved, path, _use_new_zipfile_serialization=False)
    model = load_checkpoint(str(path)).model
    assert sum(each.numel() for each in model.parameters()) == parameters
    np.testing.assert_allclose(answer(model, scene()).depth_m[PIXELS], DEPTHS_M[name], atol=2e-4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (None, (1, 1)),
        (argparse.Namespace(preserve_input=False), (1, 1)),
        (argparse.Namespace(legacy=False, preserve_input=True), (0, 1)),
        (argparse.Namespace(legacy=False, preserve_input=False), (0, 0)),
    ],
)
def test_nlspn_propagates_as_it_was_trained_to(tmp_path, options, expected):
    weights = {"module.prop_layer.conv_offset_aff.weight": torch.ones(1)}
    torch.save({"net": weights, "args": options}, tmp_path / "model.pt")
    read = read_published(tmp_path / "model.pt").model
    assert (read["prop_layer.legacy"], read["prop_layer.preserve_input"]) == expected


@pytest.mark.parametrize("legacy", [0, 1])
def test_propagation_matches_scipys_bilinear_sampling(legacy):
    torch.manual_seed(0)
    layer = nlspn.Propagation().requires_grad_(False)
    layer.legacy.fill_(legacy)
    layer.conv_offset_aff.weight.normal_(0, 0.15)
    layer.conv_offset_aff.bias[16:] = 1.5
    first_m, trust, chance = torch.rand(3, 1, 1, 7, 9)
    guide, sparse_m = torch.randn(1, 8, 7, 9), 3 * chance * (chance > 0.8)

    def read(values, places):
        return np.stack([map_coordinates(values, x, order=1, mode="grid-constant") for x in places])

    offset, affinity = np.split(layer.conv_offset_aff(guide)[0].numpy(), [16])
    ring = np.delete(np.indices((3, 3)).reshape(2, 9).T - 1, 4, 0)[..., None, None]
    places = np.indices((7, 9)) + offset.reshape(8, 2, 7, 9) + legacy * ring
    weight = np.tanh(affinity) / 4 * read(trust[0, 0], places)
    weight /= np.maximum(1, np.abs(weight).sum(0) + 1e-4)
    depth_m = first_m[0, 0].numpy()
    for _ in range(18):
        depth_m = np.where(sparse_m[0, 0] > 0, sparse_m[0, 0], depth_m)
        depth_m = depth_m + (weight * (read(depth_m, places + ring) - depth_m)).sum(0)
    np.testing.assert_allclose(layer(first_m, guide, trust, sparse_m)[0, 0], depth_m, atol=1e-4)


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (1, 2)])
@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_a_sparse_convolution_is_a_dense_one_read_at_the_occupied_voxels(side, stride, share):
    torch.manual_seed(0)
    occupied, conv = torch.rand(2, 4, 7, 10) < share, SparseConv(3, 5, side**3)
    volume = torch.randn(2, 4, 7, 10, 3) * occupied[..., None]
    inputs = occupied.nonzero()
    outputs = halved(inputs) if stride == 2 else inputs
    pairs = find_pairs(inputs, outputs, stride)
    ours = conv(volume[occupied], pairs if side == 3 else pairs.centre())

    strides, weight = (1, stride, stride), conv.kernel.view(side, side, side, 3, 5)
    dense = F.conv3d(volume.movedim(-1, 1), weight.permute(4, 3, 2, 1, 0), None, strides, side // 2)
    theirs = dense.movedim(1, -1)[F.max_pool3d(occupied.float(), strides, ceil_mode=True) > 0]
    torch.testing.assert_close(ours, theirs)
    gradients = (torch.autograd.grad(x.square().sum(), conv.kernel) for x in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_any_image_gets_a_finite_answer_of_its_size(name, monkeypatch):
    monkeypatch.setattr(regressor, "MAX_PIXELS", 3000)
    torch.manual_seed(0)
    model = FAMILIES[name]().eval()
    predictor = frozen(model)
    model = predictor.replica.method.model
    for shape, share in (((5, 9), 0), ((37, 51), 1), ((301, 203), 0.01)):
        with outputs_of([model.bottleneck]) as seen:
            result = predictor.predict(scene(shape, share))
        assert [each.shape[:-2] for each in seen] == [(1, model.bottleneck_channels)]
        for maps in (result.depth_m, result.uncertainty_m):
            assert maps.shape == shape
            assert (np.isfinite(maps) & (maps > 0)).all()


def test_a_large_image_keeps_its_points_in_place_and_the_nearest_of_those_that_meet():
    sparse_m = np.zeros((1, 1080, 1920), np.float32)
    sparse_m[0, [100, 101, 1079], [200, 201, 1919]] = 3, 9, 5
    small_m, nearest_m = (each[0, 0] for each in MsgChn().arrange(sparse_m, CPU))
    assert small_m.nonzero().tolist() == [[50, 100], [539, 959]]
    assert (small_m[50, 100], nearest_m[0, 0], nearest_m[500, 900]) == (3, 3, 5)


def test_rows_with_no_points_are_answered_by_the_network_too():
    frame = scene((128, 32))
    frame.sparse_depth_m[:100] = 0
    model = MsgChn()
    model.load_state_dict(authors_weights("msg-chn"))
    assert np.diff(answer(model, frame).depth_m[:40], axis=0).any(1).all()


def test_the_bound_is_wide_where_the_network_is_far_from_the_points():
    model, frame = MsgChn().requires_grad_(False), scene()
    for each in model.parameters():
        each.zero_()
    model.depth_decoder3.prdct[3].bias.fill_(5)
    result, error_m = answer(model, frame), np.abs(np.linspace(8, 2, 32) - 5)
    assert np.corrcoef(np.median(result.uncertainty_m, 1), error_m)[0, 1] > 0.7
    assert np.median(result.uncertainty_m[15:17]) < 0.3


def test_costdcnet_does_not_put_far_points_at_the_end_of_its_range():
    frame = scene()
    result, far = answer(CostDcNet(range_m=4), frame), frame.sparse_depth_m > 4
    np.testing.assert_allclose(result.depth_m[far], frame.sparse_depth_m[far], rtol=1e-5)
    assert not (result.supported & ~far)[:16].any()
    assert result.supported[26:].all()


@pytest.mark.parametrize("depth_m", [0.1, 3])
def test_costdcnet_trains_on_one_voxel_or_none(depth_m):
    model, sparse_m = CostDcNet().train(), np.zeros((1, 32, 32), np.float32)
    sparse_m[0, 5, 5] = depth_m
    model(torch.rand(1, 3, 32, 32), *model.arrange(sparse_m, CPU)).inverse_depth.sum().backward()
    assert all(each.isfinite().all() for each in model.state_dict().values())
    assert model.enc2d.conv1.weight.grad.isfinite().all()


@pytest.mark.parametrize("name", NAMES)
def test_each_trains_prepares_and_adapts_by_the_same_commands(name, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "CROP", (32, 48))
    monkeypatch.setattr(prepare, "BATCH_SIZE", 2)
    monkeypatch.setattr(prepare, "CALIBRATION_FRAMES", 1)
    sample = Sample(scene(), scene(share=1).sparse_depth_m)
    monkeypatch.setattr(batches.TrainingSet, "sample", lambda *_: sample)
    trained, prepared = (str(tmp_path / each) for each in ("trained", "prepared"))
    common = ["--scenes", "1", "--steps", "1", "--model"]
    assert main(["train", *common, name, "--batch", "1", "--out", trained]) == 0
    assert main(["prepare", *common, trained, "--out", prepared]) == 0
    model = load_checkpoint(prepared).model
    assert type(model) is FAMILIES[name]
    assert getattr(model, "range_m", 80) == 80

    frame = scene((36, 52), 0.5)
    for method in ("capr", "capr-paper", "proxytta"):
        engine = Engine(load_settings({"model": prepared, "method": method, "precision": "fp32"}))
        first = engine.predict(frame)
        assert engine.learn(frame, first)
        assert not engine.guard.rollbacks
        if method != "capr":  # whose guard waits for proof
            assert (engine.predict(frame).depth_m != first.depth_m).any()


def test_a_network_that_answers_below_zero_can_still_learn():
    model, frame = MsgChn(), scene()
    bias = model.depth_decoder3.prdct[3].bias
    bias.data.fill_(-50)
    estimate = model(torch.rand(1, 3, 32, 48), *model.arrange(frame.sparse_depth_m[None], CPU))
    estimate.inverse_depth.mean().backward()
    assert estimate.inverse_depth.min() > 0 > bias.grad


class Touch:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("in_folder", [False, True])
def test_a_pickle_that_carries_code_is_refused_and_does_not_run(tmp_path, zipped, in_folder):
    mark = tmp_path / "ran"
    for path in (tmp_path / f"{part}.pth" for part in ("enc2d", "enc3d", "unet3d")):
        torch.save({"net": {}, "x": Touch(mark)}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match=r"asks to run _?io\.open, and is not loaded"):
        load_checkpoint(str(tmp_path if in_folder else path))
    assert not mark.exists()
    torch.load(path, weights_only=False)["x"].close()
    assert mark.exists()


@pytest.mark.parametrize("version", ["2.4.1", "2.6.0+cpu", "2.9.1", "2.10.0a0+b558c98.nv25.11"])
def test_an_old_torch_opens_no_pickle_but_still_our_own_files(tmp_path, monkeypatch, version):
    torch.save({}, tmp_path / "model.pt")
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.delattr(torch, "load")
    with pytest.raises(InputError, match="cannot read safely"):
        load_checkpoint(str(tmp_path / "model.pt"))
    assert load_checkpoint("").proxy


NLSPN_KEY, MSG_CHN_KEY = "prop_layer.conv_offset_aff.weight", "rgb_encoder.init.0.weight"


@pytest.mark.parametrize(
    ("name", "saved", "cause"),
    [
        ("model.pt", {"fc.weight": torch.ones(1)}, "no checkpoint of MSG-CHN or NLSPN"),
        ("model.pt", [1], "no dict of weights"),
        ("enc2d.pth", {}, "name its folder"),
        ("model.pt", {MSG_CHN_KEY: torch.ones(1)}, "do not fit MsgChn: Missing key"),
        ("model.pt", {MSG_CHN_KEY: torch.tensor(torch.nan)}, "not finite"),
        (
            "model.pt",
            {"net": {NLSPN_KEY: torch.ones(1)}, "args": argparse.Namespace(affinity="AS")},
            "affinity 'AS', not 'TGASS'",
        ),
    ],
)
def test_a_wrong_checkpoint_is_refused_with_the_cause(tmp_path, name, saved, cause):
    torch.save(saved, tmp_path / name)
    with pytest.raises(InputError, match=cause):
        load_checkpoint(str(tmp_path / name))


def test_half_a_download_and_a_bare_name_are_refused_with_the_cause(tmp_path):
    torch.save({"net": {}}, path := tmp_path / "enc2d.pth")
    path.write_bytes(path.read_bytes()[:200])
    for name, cause in {path: "is damaged", tmp_path: "lacks enc3d", "NLSPN": "no weights"}.items():
        with pytest.raises(InputError, match=cause):
            load_checkpoint(str(name))
