"""One file a data set: how its download is laid out, and how its frames are read."""

from dense_tta_ros.data.datasets.cityscapes import ACDC, CITYSCAPES
from dense_tta_ros.data.datasets.driving_stereo import DRIVING_STEREO
from dense_tta_ros.data.datasets.kitti import KITTI_DRIVE
from dense_tta_ros.data.datasets.kitti_depth import KITTI, KITTI_DEPTH
from dense_tta_ros.data.datasets.kitti_selection import KITTI_SELECTION
from dense_tta_ros.data.datasets.nyuv2 import NYUV2
from dense_tta_ros.data.datasets.plain import PLAIN
from dense_tta_ros.data.datasets.scannet import SCANNET
from dense_tta_ros.data.datasets.scenenet import SCENENET
from dense_tta_ros.data.datasets.void import VOID

# Those that a path is recognised as. The first that fits wins.
RECOGNISED = (
    *(KITTI_DRIVE, KITTI_DEPTH, KITTI_SELECTION, DRIVING_STEREO, PLAIN),
    *(ACDC, CITYSCAPES, VOID, NYUV2, SCANNET, SCENENET),
)
LAYOUTS = {layout.name: layout for layout in (KITTI, *RECOGNISED)}
