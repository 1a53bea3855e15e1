# Ten rounds of shifts for --task completion.
# DENSE_TTA_DATA names the sample data. The weather is simulated.
rounds: 10
segments:
  - {source: $DENSE_TTA_DATA/pandaset, depth_range: [1, 80]}
  - {source: $DENSE_TTA_DATA/hololens, depth_range: [0.2, 5]}
  - {source: $DENSE_TTA_DATA/kitti_raw/2011_09_26/2011_09_26_drive_0013_sync, name: kitti fog, weather: fog}
  - {source: $DENSE_TTA_DATA/kitti_raw/2011_09_26/2011_09_26_drive_0013_sync, name: kitti night, weather: night}
  - {source: $DENSE_TTA_DATA/kitti_raw/2011_09_26/2011_09_26_drive_0013_sync, name: kitti rain, weather: rain}
  - {source: $DENSE_TTA_DATA/kitti_raw/2011_09_26/2011_09_26_drive_0013_sync, name: kitti snow, weather: snow}
