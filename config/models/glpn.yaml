# GLPN, trained on KITTI. Apache-2.0.
# ros2 launch dense_tta_ros adapt.launch.py tasks:=depth params_file:=THIS_FILE
/**/dense_tta_depth:
  ros__parameters:
    model: "vinvino02/glpn-kitti"
    source_camera: "kitti"
