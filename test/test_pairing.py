import numpy as np
import pytest

from dense_tta_ros.sensors.pairing import Pairer


def run(arrivals, max_skew=50):
    pairer = Pairer(max_skew)
    return [
        pair for side, stamp in arrivals for pair in pairer.add(side, stamp, stamp)
    ] + pairer.flush()


@pytest.mark.parametrize("seed", range(40))
def test_pairs_are_the_mutually_nearest_whatever_the_rates_and_delays(seed):
    rng = np.random.default_rng(seed)
    streams = [np.arange(rng.uniform(0, 100), 2000, rng.choice([33.3, 50, 100])) for _ in range(2)]
    delays = rng.uniform(0, 200, 2)
    arrivals = sorted(
        ((side, t) for side in (0, 1) for t in streams[side]), key=lambda a: a[1] + delays[a[0]]
    )
    skew = np.abs(streams[0][:, None] - streams[1])
    expected = [
        (streams[0][i], streams[1][j])
        for i, j in enumerate(skew.argmin(1))
        if skew[:, j].argmin() == i and skew[i, j] <= 50
    ]
    pairs = run(arrivals)
    # Before the slower stream starts and after it ends, the other's leftovers may still pair up.
    assert set(expected) <= set(pairs)
    assert len(pairs) <= len(expected) + 2
    assert all(abs(image - ranges) <= 50 for image, ranges in pairs)


def test_a_pair_is_released_at_once_when_the_rate_is_known():
    pairer = Pairer(50)
    for stamp in (0, 100):
        pairer.add(1, stamp, stamp)
        released = pairer.add(0, stamp + 10, stamp + 10)
    assert released == [(110, 100)]


def test_pairing_restarts_when_a_bag_loops():
    lap = [(side, stamp) for stamp in (0, 100, 200) for side in (0, 1)]
    assert run([*lap, (0, 300), *lap]) == 2 * [(0, 0), (100, 100), (200, 200)]


def test_one_stamp_from_the_future_costs_one_frame():
    arrivals = [(0, 0), (1, 0), (0, 100), (1, 10**15), (0, 200), (1, 200), (0, 300), (1, 300)]
    assert run(arrivals)[-1] == (300, 300)
