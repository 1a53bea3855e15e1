# SegFormer-B1 on Cityscapes, at the SVDP paper's input size. NVIDIA's terms are non-commercial.
# ros2 launch dense_tta_ros adapt.launch.py tasks:=segmentation params_file:=THIS_FILE
/**/dense_tta_segmentation:
  ros__parameters:
    model: "nvidia/segformer-b1-finetuned-cityscapes-1024-1024"
    input_size: "960x540"
