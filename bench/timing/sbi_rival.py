"""Running sbi quietly on one core, and keeping its figures, which take many minutes to measure."""

import argparse
import contextlib
import io
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import numba

import fastmeta as fm
from bench.report import PROCESSOR, read


def is_asked_for(description: str) -> bool:
    """Tell whether the command line asks to time sbi again."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sbi", action="store_true", help="time sbi again")
    return parser.parse_args().sbi


def stored_figures(name: str) -> dict[str, Any]:
    """Read results that hold sbi's times, which must be from this kind of processor."""
    results = read(name)
    if results["processor"] != PROCESSOR:
        raise SystemExit(f"sbi was timed on a {results['processor']}. Run this with --sbi.")
    return results


def keep_to_one_core() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    numba.set_num_threads(1)


@contextlib.contextmanager
def quiet_session(seed: int) -> Iterator[None]:
    """Seed PyTorch, give it one thread, and discard what sbi prints and logs."""
    import torch

    torch.manual_seed(seed)
    torch.set_num_threads(1)
    with (
        tempfile.TemporaryDirectory() as logs,
        contextlib.chdir(logs),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        yield


def box_prior(model: fm.Model) -> Any:
    """Convert a prior whose entries are all intervals."""
    import torch
    from sbi.utils import BoxUniform

    return BoxUniform(*torch.tensor(list(model.prior.values()), dtype=torch.float32).T)
