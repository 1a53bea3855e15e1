# DPT on DINOv2-small, trained on KITTI. Apache-2.0.
# ros2 launch dense_tta_ros adapt.launch.py tasks:=depth params_file:=THIS_FILE
/**/dense_tta_depth:
  ros__parameters:
    model: "facebook/dpt-dinov2-small-kitti"
    source_camera: "kitti"
