"""Sensors on one host and the nodes on another, and two cameras on one."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import wire
from robot import DEPTH_OUTPUTS, PATIENCE_S, launched, pixels

from dense_tta_ros.data.bags.writing import write_bag
from dense_tta_ros.ros.launch.local import local_environment
from dense_tta_ros.ros.launch.plan import NodeSpec, adapt_plan
from dense_tta_ros.sensors.messages import Message, header
from dense_tta_ros.sensors.whole_frames import frame_messages

LISTENER = """
import rclpy, rclpy.node, sensor_msgs.msg as msg
rclpy.init()
node = rclpy.node.Node("listener")
node.create_subscription(msg.Image, "dense_tta/depth/image", lambda _: print(flush=True), 1)
rclpy.spin(node)
"""


@pytest.mark.usefixtures("ros")
def test_two_cameras_keep_their_own_answers_and_state(drive, tmp_path):
    options = {"parameters": {"state.folder": str(tmp_path)}, "tasks": "completion"}
    near = drive[0].frame
    far = replace(near, sparse_depth_m=2 * near.sparse_depth_m, frame_id="rear_camera")
    with (
        launched("front", tmp_path / "1.log", **options) as (front, _, _),
        launched("rear", tmp_path / "2.log", **options) as (rear, _, _),
    ):
        first, second = front.ask(near)["depth/image"], rear.ask(far)["depth/image"]
        assert np.nanmedian(pixels(second) / pixels(first)) == pytest.approx(2, rel=0.01)
        front.until(lambda: front.status("answers"))
        heard = {x.header.frame_id for name in DEPTH_OUTPUTS for x in front.received[name]}
        assert heard == {"camera"}
        assert all(robot.call("save").success for robot in (front, rear))
    assert {path.parent.name for path in tmp_path.glob("*/*.safetensors")} == {"front", "rear"}


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


@pytest.fixture
def hosts():
    """Two network namespaces, joined by one link and to nothing else."""
    if not os.environ.get("DENSE_TTA_NETNS"):
        pytest.skip("set DENSE_TTA_NETNS=1, as root and with iproute2, to make network namespaces")
    robot, server = names = [f"dense_tta_{each}_{os.getpid()}" for each in ("robot", "server")]
    with ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {robot} link add wire type veth peer name wire netns {server}")
        for number, name in enumerate(names, 1):
            ip(f"-n {name} address add 10.77.0.{number}/24 dev wire")
            ip(f"-n {name} link set lo up")
            ip(f"-n {name} link set wire up")

        def start(host, command, log):
            # Its own /dev/shm, or Fast DDS might pass the link by.
            script = 'mount -t tmpfs none /dev/shm && exec "$@"'
            environment = local_environment() | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"}
            environment.pop("ROS_LOCALHOST_ONLY", None)
            output = stack.enter_context(log.open("wb"))
            line = ["ip", "netns", "exec", host, "sh", "-c", script, "sh", *command]
            process = subprocess.Popen(line, env=environment, stdout=output, stderr=output)
            stack.callback(process.wait, PATIENCE_S)
            stack.callback(process.send_signal, signal.SIGTERM)

        yield robot, server, start


def test_a_remote_node_answers_compressed_images_and_outlives_a_lost_link(hosts, drive, tmp_path):
    robot, server, start = hosts
    messages = []
    for frame in (sample.frame for sample in drive):
        head = header(frame.stamp_ns, frame.frame_id)
        contents = frame_messages(frame) | {
            "sparse_depth": wire.compressed_floats(frame.sparse_depth_m, head),
            "image": wire.compressed(frame.image[..., ::-1], ".jpg", "jpeg", head),
        }
        messages += [Message(topic, frame.stamp_ns, each) for topic, each in contents.items()]
    write_bag(messages, tmp_path / "bag")
    (node,) = adapt_plan({"tasks": "completion", "sparse_depth": "sparse_depth"})
    sensors = NodeSpec("replay_node", "sensors", {"source": str(tmp_path / "bag"), "loop": True})
    log, answers = tmp_path / "node.log", tmp_path / "answers"
    start(server, node.command(), log)
    start(robot, sensors.command(), tmp_path / "sensors.log")
    start(robot, [node.command()[0], "-c", LISTENER], answers)

    def wait_for(condition):
        begun = time.monotonic()
        while not condition():
            assert time.monotonic() < begun + PATIENCE_S, log.read_text()
            time.sleep(0.05)
        return time.monotonic() - begun

    wait_for(lambda: answers.stat().st_size > 20)
    for outage_s in (5, 30):  # shorter and longer than DDS waits before it forgets a peer
        ip(f"-n {robot} link set wire down")
        time.sleep(outage_s)
        assert "no output: nothing is arriving on image" in log.read_text().splitlines()[-1]
        goal = answers.stat().st_size + 3
        ip(f"-n {robot} link set wire up")
        taken_s = wait_for(lambda goal=goal: answers.stat().st_size >= goal)
        print(f"answers were back {taken_s:.1f} s after an outage of {outage_s} s")
        wait_for(lambda: "answering again" in log.read_text().splitlines()[-1])
    assert "Traceback" not in log.read_text()
