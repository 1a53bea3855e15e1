"""Replay a sequence file, a bag or a folder through the nodes, score it and write a report."""

from dense_tta_ros.ros.launch.actions import launch_description
from dense_tta_ros.ros.launch.replay_plan import replay_arguments, replay_plan
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return launch_description(replay_arguments(), replay_plan)
