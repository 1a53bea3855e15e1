import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from dense_tta_ros.benchmark.metrics import depth_errors
from dense_tta_ros.benchmark.reference import with_reference
from dense_tta_ros.benchmark.report import report_page
from dense_tta_ros.benchmark.runner import benchmark
from dense_tta_ros.cli.main import main
from dense_tta_ros.data.readers import open_source, read_samples
from dense_tta_ros.data.sequence import Sequence
from dense_tta_ros.settings import SensorSettings, load_settings

KEYS = {
    "mae_mm",
    "rmse_mm",
    "rmse_sure_mm",
    "abs_rel",
    "delta1",
    "coverage_90",
    "predict_ms",
    "learn_ms",
    "learn_fraction",
}


def test_errors_match_a_worked_example():
    truth_m, depth_m = np.array([2.0, 4, 10, 0, 11]), np.array([2.2, 2, 50, 7, 7])
    errors = depth_errors(depth_m, np.ones(5), truth_m, (1, 10))
    expected = {"mae_mm": 2200 / 3, "rmse_mm": 1000 * (4.04 / 3) ** 0.5, "abs_rel": 0.2}
    assert errors == pytest.approx(
        expected | {"delta1": 2 / 3, "coverage_90": 2 / 3, "rmse_sure_mm": expected["rmse_mm"]}
    )


def test_the_surest_pixels_are_scored_by_themselves():
    depth_m, bound_m = np.array([9.0, *[5.5] * 9]), np.array([3, *range(9)]) / 10 + np.eye(10)[0]
    assert depth_errors(depth_m, bound_m, np.full(10, 5), (1, 10))["rmse_sure_mm"] == 500


def test_bench_writes_every_method_round_and_segment(drive_bag, tmp_path):
    methods = ["frozen", "interpolate", "capr", "capr-paper"]
    arguments = ["--task", "completion", "--method", ",".join(methods), "--rounds", "2"]
    assert main(["bench", str(drive_bag), *arguments, "--out", str(tmp_path)]) == 0
    runs = json.loads((tmp_path / "results.json").read_text())["runs"]
    assert [run["method"] for run in runs] == methods
    frozen, _, capr, _ = runs
    assert set(capr["mean"]) == KEYS
    assert [(each["name"], each["round"]) for each in capr["segments"][4:6]] == [
        ("snow", 1),
        ("clear", 2),
    ]
    assert frozen["segments"][0]["mae_mm"] == frozen["segments"][5]["mae_mm"]
    assert frozen["mean"]["learn_fraction"] == 0 < capr["mean"]["learn_fraction"]
    assert f"{capr['mean']['mae_mm']:.1f}" in (tmp_path / "report.html").read_text()


def test_a_frame_is_scored_before_it_is_learnt_from(drive_bag):
    methods = [load_settings({"method": name, "precision": "fp32"}) for name in ("frozen", "capr")]
    frozen, capr = benchmark(
        Sequence.of(open_source(drive_bag).first(1), ["snow"]), methods, (1, 80)
    )["runs"]
    assert capr["mean"]["mae_mm"] == pytest.approx(frozen["mean"]["mae_mm"], rel=1e-5)


def test_hidden_beams_leave_the_input(drive_bag, drive):
    source = open_source(drive_bag)
    bare = replace(
        source,
        has_truth=False,
        messages=lambda: (m for m in source.messages() if m.topic != "ground_truth"),
    )
    split = next(read_samples(with_reference(bare, SensorSettings()), SensorSettings()))
    whole_m, hidden = drive[0].frame.sparse_depth_m, split.truth_m > 0
    assert 0.15 < hidden.sum() / (whole_m > 0).sum() < 0.35
    np.testing.assert_array_equal(split.truth_m[hidden], whole_m[hidden])
    assert not (split.frame.sparse_depth_m == split.truth_m)[hidden].any()


def test_names_stay_text_in_the_report(drive_bag):
    results = benchmark(
        Sequence.of(open_source(drive_bag).first(1)), [load_settings({"method": "frozen"})], (1, 80)
    )
    results["source"] = results["runs"][0]["segments"][0]["name"] = "<script>"
    assert "<script>" not in report_page(results)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--weather", "hail"], "unknown weather 'hail'"),
        (["--depth-range", "5", "1"], "0 < MIN < MAX"),
        (["--depth-range", "500", "600"], "no reference point"),
        (["--model", "absent.safetensors"], "absent.safetensors does not exist"),
    ],
)
def test_a_bad_argument_is_one_line(drive_bag, tmp_path, capsys, arguments, cause):
    assert (
        main(["bench", str(drive_bag), "--method", "frozen", "--out", str(tmp_path), *arguments])
        == 2
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_the_default_model_beats_interpolation_on_real_indoor_frames(real_data):
    methods = [load_settings({"method": name}) for name in ("interpolate", "capr")]
    linear, capr = benchmark(
        Sequence.of(open_source(real_data / "hololens").first(8)), methods, (0.2, 5)
    )["runs"]
    assert capr["mean"]["mae_mm"] < 0.9 * linear["mean"]["mae_mm"]


def test_speed_runs_with_no_rosbags_or_ros(tmp_path):
    script = (
        "import sys; sys.modules.update(rosbags=None, rclpy=None)\n"
        "from dense_tta_ros.cli.main import main; sys.exit(main())"
    )
    options = ["--models", "completion", "--inputs", "160x120:500", "--seconds", "0"]
    subprocess.run(
        [sys.executable, "-c", script, "speed", *options, "--out", tmp_path / "out.json"],
        check=True,
    )
    (case,) = json.loads((tmp_path / "out.json").read_text())["cases"]
    assert (case["method"], case["size"], case["learn_fraction"]) == ("capr", "160x120", 1)
    assert 0 < case["answer_p50_ms"] <= case["answer_p99_ms"]
