# A camera stuck on one frame, for --task segmentation --labels camvid.
# DENSE_TTA_DATA names the sample data. The weather is simulated.
rounds: 2
segments:
  - {source: $DENSE_TTA_DATA/camvid/day_test, name: stuck in fog, weather: fog, repeat: 1000}
  - {source: $DENSE_TTA_DATA/camvid/day_test, name: fog, weather: fog, frames: 30}
  - {source: $DENSE_TTA_DATA/camvid/dusk, frames: 30}
