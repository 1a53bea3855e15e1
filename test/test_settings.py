import re
from array import array
from pathlib import Path

import pytest
import yaml

from dense_tta_ros.cli.manual import GENERATED, parameter_file
from dense_tta_ros.errors import InputError
from dense_tta_ros.ros.launch.plan import adapt_plan
from dense_tta_ros.settings import load_settings
from dense_tta_ros.settings.tasks import hosted_settings
from dense_tta_ros.tasks import parse_tasks


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"metod": "capr"}, "unknown setting 'metod'; the nearest is 'method'"),
        ({"gate": False}, "the nearest is 'capr.gate'"),
        ({"learn_share": "2"}, "learn_share='2': Input should be less than or equal to 1"),
        ({"capr.model_lr": "nan"}, "capr.model_lr='nan'"),
        ({"method": "CAPR"}, "choose from capr, capr-paper"),
        ({"method": "svdp"}, "completion has no method svdp"),
        ({"input_size": "960"}, "input_size='960'"),
        ({"sensors.extrinsics": "0 0 0 1.57 0 1.57"}, "x y z qx qy qz qw"),
        ({"sensors.extrinsics": "0 0 0 0 0 0 0"}, "unit quaternion"),
        ({"sensors.extrinsics": "nan 0 0 0 0 0 1"}, "unit quaternion"),
        ({"range_input": "none"}, "needs range data"),
        ({"capr.withheld_share": 0}, "the guard needs points"),
        ({"state.autosave_s": 60}, "needs state.resume"),
    ],
)
def test_a_bad_setting_is_one_line_that_names_the_cause(overrides, cause):
    with pytest.raises(InputError, match=re.escape(cause)) as error:
        load_settings(overrides)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "typed",
    [
        "1 0 0 0 0 0 1",
        "[1, 0, 0, 0, 0, 0, 1]",
        [1.0, 0, 0, 0, 0, 0, 1],
        array("d", [1, 0, 0, 0, 0, 0, 1]),
    ],
)
def test_extrinsics_may_be_text_or_a_list(typed):
    text = load_settings({"sensors.extrinsics": typed}).sensors.extrinsics
    assert [float(word) for word in text.split()] == [1, 0, 0, 0, 0, 0, 1]


def test_a_preset_lies_between_the_defaults_and_the_user():
    capr = load_settings({"method": "capr-paper", "capr.proxy_weight": "0.7"}).capr
    assert (capr.model_lr, capr.proxy_weight) == (0, 0.7)


def test_uncommenting_the_parameter_file_gives_the_defaults():
    text = re.sub(r"# ([\w.]+: \S+)$", r"\1", parameter_file(), flags=re.MULTILINE)
    parameters = yaml.safe_load(text)["/**"]["ros__parameters"]
    assert "capr.gate" in parameters
    assert load_settings(parameters) == load_settings({})


@pytest.mark.parametrize("name", GENERATED)
def test_generated_files_are_current(name):
    assert (Path(__file__).parents[1] / name).read_text("utf-8") == GENERATED[name](), (
        "run make docs"
    )


def hosted(arguments):
    (process,) = adapt_plan(arguments)
    tasks = parse_tasks(process.parameters["task"])
    return [hosted_settings(task, tasks, process.parameters) for task in tasks]


def test_the_launch_plan_finds_camera_info_and_follows_the_range_input():
    arguments = {"image": "/cam/image_rect", "sparse_depth": "/sparse"}
    assert adapt_plan(arguments)[0].remappings["camera_info"] == "/cam/camera_info"
    assert [each.range_input for each in hosted(arguments)] == ["sparse_depth", "none"]


def test_by_default_one_process_hosts_completion_and_segmentation():
    assert [node.parameters for node in adapt_plan({})] == [{"task": "completion,segmentation"}]


def test_a_method_or_model_goes_to_the_task_that_it_is_for():
    chosen = hosted({"method": "capr-paper", "model": "segmentation=a/b"})
    assert [(each.method, each.model) for each in chosen] == [("capr-paper", ""), ("svdp", "a/b")]
    assert [x.method for x in hosted({"method": "segmentation=frozen"})] == ["capr", "frozen"]
    (node,) = adapt_plan({"tasks": "depth", "model": "own.py:build"})
    assert node.parameters == {"task": "depth", "model": "own.py:build"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"tasks": "depth, completion"}, "publish the same topics"),
        ({"tasks": "segment"}, "tasks must be some of"),
        ({"tasks": "depth", "method": "capr"}, "depth has no method capr"),
        ({"method": "svdp,frozen"}, "two methods for segmentation"),
        ({"model": "a/b"}, "say which task"),
    ],
)
def test_a_launch_that_cannot_work_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        adapt_plan(arguments)


def test_camera_info_is_found_beside_a_compressed_image():
    (node,) = adapt_plan({"image": "/cam/image_raw/compressed"})
    assert node.remappings["camera_info"] == "/cam/camera_info"


@pytest.mark.parametrize(
    ("section", "reaches"),
    [
        ("/**:", True),
        ("/**/dense_tta_completion:", True),
        ("/*/dense_tta_segmentation:", True),
        ("front:\n dense_tta_completion:", True),
        ("dense_tta_completion:", False),
        ("/**/adapt_node:", False),
    ],
)
def test_a_parameter_file_for_none_of_the_nodes_is_refused(tmp_path, section, reaches):
    (tmp_path / "p.yaml").write_text(f"{section}\n  ros__parameters: {{seed: 1}}")
    arguments = {"params_file": str(tmp_path / "p.yaml"), "namespace": "front"}
    if reaches:
        assert adapt_plan(arguments)[0].parameter_files
    else:
        with pytest.raises(InputError, match="none for /front/dense_tta_completion"):
            adapt_plan(arguments)
