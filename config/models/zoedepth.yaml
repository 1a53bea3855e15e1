# ZoeDepth, trained on KITTI. MIT.
# ros2 launch dense_tta_ros adapt.launch.py tasks:=depth params_file:=THIS_FILE
/**/dense_tta_depth:
  ros__parameters:
    model: "Intel/zoedepth-kitti"
    source_camera: "kitti"
