import pytest

from bench.accuracy import sbibm
from bench.report import RESULTS, Report, read
from bench.speed.__main__ import check
from bench.speed.targets import progress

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


@pytest.mark.parametrize(
    ("cores", "bits", "case", "expected"),
    [
        (1, 512, {}, 1.1 / 3),
        (1, 256, {}, 1.1 / 1.25),
        (2, 512, {"bytes_read": 9}, 0.9 / 0.85),
        (1, 256, {"avx2_target": 1.5}, 1.1 / 1.5),
        (1, 512, {"bytes_written": 6, "share": 0.75}, 0.6 / 0.75),
    ],
)
def test_each_setting_has_its_target(cores, bits, case, expected):
    limits = "bytes_read", "bytes_written", "multiply_adds"
    machine = dict.fromkeys(limits, 10) | {"cores": cores, "processor": f"x, {bits}-bit vectors"}
    plain = dict.fromkeys([*limits, "share", "avx2_target"], 0) | {"target": 3}
    timed = plain | {"ours": 1, "peers": {"NumPy": 2, "JAX": 1.1}} | case
    assert progress(timed, machine)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ours", "expected"), [(0.534, "win"), (0.538, "tie"), (0.556, "tie"), (0.560, "loss")]
)
def test_a_tie_on_sbibm_is_as_wide_on_both_sides(ours, expected):
    assert sbibm.outcome(ours, 0.547) == expected


def test_the_recorded_verdicts_on_sbibm_follow_from_its_recorded_runs():
    report = Report()
    sbibm.judge(report, read("sbibm"))
    assert (RESULTS / "sbibm.txt").read_text(encoding="utf-8").splitlines()[1:] == report.lines


def test_no_two_benchmarks_would_keep_their_results_in_one_file():
    modules = [
        path for path in RESULTS.parent.glob("*/[a-z]*.py") if "finish()" in path.read_text("utf-8")
    ]
    assert len({path.stem for path in modules}) == len(modules) > 0
