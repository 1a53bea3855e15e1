# Ten rounds of shifts for --task segmentation --labels camvid.
# DENSE_TTA_DATA names the sample data. The weather is simulated.
rounds: 10
segments:
  - {source: $DENSE_TTA_DATA/camvid/dusk, frames: 30}
  - {source: $DENSE_TTA_DATA/camvid/day_test, weather: fog, frames: 30}
  - {source: $DENSE_TTA_DATA/camvid/day_test, weather: night, frames: 30}
  - {source: $DENSE_TTA_DATA/camvid/day_test, weather: rain, frames: 30}
  - {source: $DENSE_TTA_DATA/camvid/day_test, weather: snow, frames: 30}
