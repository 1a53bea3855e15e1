# PyPI's ROS 2 wheels lack tf2_msgs. The tests generate its one message type from this package.
cmake_minimum_required(VERSION 3.21)
project(tf2_msgs)

find_package(ament_cmake REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)
rosidl_generate_interfaces(tf2_msgs msg/TFMessage.msg DEPENDENCIES geometry_msgs)
ament_package()

# The wheels name include folders of the machine that built them.
get_directory_property(targets IMPORTED_TARGETS)
list(FILTER targets INCLUDE REGEX "__rosidl_generator_py$")
set_target_properties(${targets} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")
