"""Checkpoints of `train` from version 2 resume with the statistics that it offered.

Each fixture is a finished `run` of the release c8c19d5.
"""

import lzma
from pathlib import Path

import pytest

import fastmeta as fm

FIXTURES = Path(__file__).parents[1] / "fixtures"
N_SIMULATIONS = 400


def wide(theta, rng):
    return rng.poisson(theta[0], (3, 40))


def by_array(theta, rng):
    return {"many": rng.poisson(theta[0], 30), "few": rng.poisson(theta[0], 2)}


# The simulator, its statistics, and the name of those that the release chose.
CASES = {
    "wide": (wide, "auto", "raw"),
    "by-array": (by_array, {"many": "iid"}, "iid of many + raw of few"),
}


def run(name, path, calls):
    simulate, statistics, _ = CASES[name]

    def counted(theta, rng):
        calls.append(theta)
        return simulate(theta, rng)

    model = fm.Model(counted, {"rate": (0.1, 2)}, statistics=statistics)
    return fm.train(model, n_simulations=N_SIMULATIONS, random_state=0, checkpoint=path)


@pytest.mark.parametrize("name", CASES)
def test_a_checkpoint_keeps_the_candidates_of_its_release(name, tmp_path):
    packed = (FIXTURES / f"training-checkpoint-v2-{name}.zip.xz").read_bytes()
    (tmp_path / "run").write_bytes(lzma.decompress(packed))
    for _ in range(2):  # The second time, today's code may have written the file.
        calls = []
        assert run(name, tmp_path / "run", calls).statistics == CASES[name][2]
        assert len(calls) < N_SIMULATIONS / 10
    assert run(name, tmp_path / "new", []).statistics != CASES[name][2]
