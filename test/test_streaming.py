import numpy as np
import pytest

from dense_tta_ros.benchmark.scoreboard import Scoreboard
from dense_tta_ros.benchmark.streaming import AGE_S, StreamingMatcher
from dense_tta_ros.frame import DepthPrediction, LabelPrediction, Place
from dense_tta_ros.labels import SCHEMES

PLACE = Place(1, "street", (1, 80))


@pytest.mark.parametrize("seed", range(20))
def test_each_frame_gets_the_newest_answer_that_was_out_in_time(seed):
    rng = np.random.default_rng(seed)
    sent_s = np.cumsum(rng.uniform(0.03, 0.15, 40))
    answered = np.flatnonzero(rng.random(40) < rng.uniform(0.1, 1))
    out_s = np.maximum.accumulate(sent_s[answered] + rng.uniform(0.01, 0.3, len(answered)))
    heard = [(x, True, x, index) for index, x in enumerate(sent_s)]
    heard += [(x + 0.2, False, x, index) for index, x in zip(answered, out_s, strict=True)]
    matcher, found = StreamingMatcher(), []
    for _, is_frame, time_s, index in sorted(heard):
        (matcher.add_frame if is_frame else matcher.add_answer)(time_s, index)
        found += matcher.settled(lambda _: rng.random() < 0.8)
    found += matcher.settled(bool, ended=True)
    expected = [max(answered[out_s <= x + AGE_S], default=None) for x in sent_s]
    assert found == list(enumerate(expected))


def streaming(scheme, answers, **reference):
    board = Scoreboard({}, scheme)
    for answer in answers:
        board.add_dropped(PLACE, {})
        board.add_streamed(PLACE, answer, **reference)
    return board.summary(1)["mean"]


def test_a_frame_with_no_answer_in_time_is_wrong_everywhere():
    labels, truth_m = np.uint8([[0, 0, 13, 13]]), np.float32([[11, 11]])
    right = LabelPrediction(labels, np.zeros((1, 4), np.float32))
    assert streaming(SCHEMES["trainids"], [right, None], labels=labels) == {"streaming_miou": 50}
    assert streaming(SCHEMES["trainids"], [None], labels=labels) == {"streaming_miou": 0}
    exact = DepthPrediction(truth_m, truth_m, truth_m > 0)
    assert streaming(None, [exact, None], truth_m=truth_m)["streaming_mae_mm"] == 5000
