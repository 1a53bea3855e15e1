"""Dense depth and segmentation from a camera and a LiDAR, adapting online."""

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from dense_tta_ros.ros.plan import LAUNCH_ARGUMENTS, adapt_plan
from launch import LaunchContext, LaunchDescription


def nodes(context: LaunchContext) -> list[Node]:
    return [
        Node(
            package="dense_tta_ros",
            executable=node.executable,
            name=node.name,
            namespace=node.namespace,
            parameters=[
                *node.parameter_files,
                {
                    key: ParameterValue(value, value_type=str)
                    for key, value in node.parameters.items()
                },
            ],
            remappings=list(node.remappings.items()),
            output="screen",
        )
        for node in adapt_plan(context.launch_configurations)
    ]


def generate_launch_description() -> LaunchDescription:
    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in LAUNCH_ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=nodes)])
