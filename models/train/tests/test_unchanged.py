import numpy as np
from sbfm_train.unchanged import is_stepped, unchanged_limits


def noise(ticks, *shape):
    return np.random.default_rng(0).normal(size=(ticks, *shape)).astype(np.float32)


def stuck(ticks, repeats):
    values = noise(ticks)
    values[100 : 101 + repeats] = 7
    return values


def test_a_limit_is_well_above_the_longest_repeat_and_a_setting_has_none():
    with_holes, field = stuck(5000, 20), noise(5000, 3)
    with_holes[105:110], field[:, :2] = np.nan, 0
    sensors = {
        "live": [noise(5000)],
        "coarse": [noise(900), stuck(5000, 20)],
        "with holes": [with_holes],
        "field": [field],
        "resting": [stuck(5000, 200)],
        "set for each episode": [np.full(40, episode) for episode in range(200)],
    }
    expected = {"live": 32, "coarse": 80, "with holes": 60, "field": 32}
    assert unchanged_limits(sensors) == {"max_unchanged_ticks": expected}
    assert is_stepped(np.repeat(noise(100), 3)) and not is_stepped(stuck(5000, 200))
