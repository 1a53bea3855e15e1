# Spray, and a camera stuck on one frame, for --task completion or depth.
# DENSE_TTA_DATA names the sample data. The weather and spray are simulated.
rounds: 2
segments:
  - {source: $DENSE_TTA_DATA/pandaset, name: spray, false_returns: 0.3, frames: 30}
  - {source: $DENSE_TTA_DATA/pandaset, name: after spray, frames: 30}
  - {source: $DENSE_TTA_DATA/pandaset, name: stuck in snow, weather: snow, repeat: 1000}
  - {source: $DENSE_TTA_DATA/pandaset, name: snow, weather: snow, frames: 30}
  - {source: $DENSE_TTA_DATA/kitti_raw/2011_09_26/2011_09_26_drive_0013_sync, name: kitti, frames: 30}
