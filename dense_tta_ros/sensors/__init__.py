"""Messages to frames. Messages are read by their fields, so no ROS is needed."""
