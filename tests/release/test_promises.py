from tests.release import promises


def test_every_promise_is_kept():
    assert sorted(promises.made() - promises.today()) == []


def test_every_kind_of_promise_is_on_file():
    kinds = {line.split()[0] for line in promises.made()}
    assert kinds == {"python", "command", "variable", "choice", "route", "field", "metric"}
