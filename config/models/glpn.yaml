# GLPN, trained on KITTI. Apache-2.0. If the hub holds it only as a pickle, convert it as
# docs/models.md shows and name the folder here.
# ros2 launch dense_tta_ros adapt.launch.py tasks:=depth params_file:=THIS_FILE
/**/dense_tta_depth:
  ros__parameters:
    model: "vinvino02/glpn-kitti"
    source_camera: "kitti"
