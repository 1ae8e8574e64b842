import pytest

from bench.speed.__main__ import check

RESULT = {
    "machine": {"processor": "x"},
    "cases": {"case": {"ours": 1.0, "target": 3, "peers": {"JAX": 9.0, "NumPy": 2.0}}},
}


@pytest.mark.parametrize(("record", "n_missed"), [(2.8, 0), (2.9, 1)])
def test_the_guard_fails_on_a_loss_of_30_percent(record, n_missed):
    assert check(RESULT, {"x": {"case": record}}).n_missed == n_missed


def test_the_guard_fails_with_no_record():
    with pytest.raises(SystemExit, match="no record"):
        check(RESULT, {"another processor": {"case": 2.0}})


def test_a_case_with_no_record_is_held_to_its_target():
    assert check(RESULT, {"x": {}}).n_missed == 1
