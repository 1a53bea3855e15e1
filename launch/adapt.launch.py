"""Dense depth and segmentation from a camera and a LiDAR, adapting online."""

from dense_tta_ros.ros.launch.actions import launch_description
from dense_tta_ros.ros.launch.plan import LAUNCH_ARGUMENTS, robot_plan
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return launch_description(LAUNCH_ARGUMENTS, robot_plan)
