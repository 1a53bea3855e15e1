# Ten rounds of shifts for --task depth, with LiDAR or --no-lidar.
# DENSE_TTA_DATA names the sample data. The weather is simulated.
rounds: 10
segments:
  - {source: $DENSE_TTA_DATA/pandaset, frames: 30}
  - {source: $DENSE_TTA_DATA/kitti_raw/2011_09_26/2011_09_26_drive_0013_sync, name: kitti, frames: 30}
  - {source: $DENSE_TTA_DATA/pandaset, weather: fog, frames: 30}
  - {source: $DENSE_TTA_DATA/pandaset, weather: night, frames: 30}
  - {source: $DENSE_TTA_DATA/pandaset, weather: rain, frames: 30}
  - {source: $DENSE_TTA_DATA/pandaset, weather: snow, frames: 30}
