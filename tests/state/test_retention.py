import pytest

from streamxml.state.retention import Retention

HOUR = 3600


@pytest.mark.parametrize("interval", [60, 300, 1700])
def test_a_few_snapshots_reach_back_an_hour_six_hours_and_a_day(interval):
    ages = {}
    for number in range(4 * 24 * HOUR // interval):
        ages[number] = now = number * interval
        kept = Retention().kept(ages)
        ages = {n: age for n, age in ages.items() if n in kept}
        assert len(ages) <= 3 + 6
        assert list(ages)[-3:] == list(range(number + 1))[-3:]
        for period in (HOUR, 6 * HOUR, 24 * HOUR):
            if now >= 2 * period:
                assert any(period <= now - age <= 2 * period + interval for age in ages.values())


def test_without_a_window_only_the_newest_are_kept():
    assert Retention(2, 0).kept({n: n * HOUR for n in range(50)}) == {48, 49}
