# Depth Anything V2 Small, metric, trained on Virtual KITTI 2. Apache-2.0 upstream.
# ros2 launch dense_tta_ros adapt.launch.py tasks:=depth params_file:=THIS_FILE
/**/dense_tta_depth:
  ros__parameters:
    model: "depth-anything/Depth-Anything-V2-Metric-Outdoor-Small-hf"
    source_camera: "kitti"
