"""Equations 3 to 6 without the annealed approximation: a posterior for each training set.

Competitive nets with independent weights are sampled by Metropolis. A prior that is known only by
its draws has no density to walk on, so those draws are reweighted instead.
"""

import functools

import numpy as np
from numpy.random import Generator
from scipy.special import logsumexp

from fastmeta._base.memory import require_memory
from fastmeta._kernels.competitive import sensitivity
from fastmeta._kernels.competitive.metropolis import sweep_chains
from fastmeta._runs.blocks import Block, Runner, block_size, cut
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array
from fastmeta.tls._annealed import Point, Pool
from fastmeta.tls._checks import MAX_VALUES
from fastmeta.tls._priors import IndependentPrior
from fastmeta.tls._tables import score_table

_SWEEPS_PER_ROUND = 4
_TUNING_ROUNDS = 60
_SETTLING_ROUNDS = 20  # The last of the tuning rounds, in which the gain falls.
_SNAPSHOTS = 4
_SWEEPS_PER_SNAPSHOT = 10
_PROPOSAL_WORK = 40
_VALUES_PER_TABLE = 2**18

# The columns of a training set's result. Where the target is out of reach, the first two are NaN.
_LOG_G, _ERROR, _ESS, _TRAINING_ERROR = range(4)
_WIDTH = 4


def walks(pool: Pool) -> bool:
    """Tell whether Metropolis chains can sample this problem."""
    return pool.problem.built_in and isinstance(pool.prior, IndependentPrior)


def sample_chains(pool: Pool, sizes: Array, beta: float, runner: Runner) -> list[Point]:
    """Run a chain for each net of the pool, each on a training set of its own."""
    (k, d), points = pool.prior.shape, []
    require_memory(
        int(sizes.max()) * max(k, d), "A chain at the largest of sizes", limit=MAX_VALUES
    )
    for size in sizes.tolist():
        sweeps = _TUNING_ROUNDS * _SWEEPS_PER_ROUND
        work = sweeps * k * (size + 64) * (d + _PROPOSAL_WORK) // 4
        work += _SNAPSHOTS * pool.problem.work_per_net((k, d))
        run = functools.partial(_run_chains, pool, size, beta)
        shape = pool.n_nets, _WIDTH
        rows = runner.fill(f"size {size}", run, shape, block_size(pool.n_nets, work))
        points.append(_average(pool, size, rows, independent=True))
    return points


def reweight_draws(
    pool: Pool, sizes: Array, beta: float, n_sets: int, runner: Runner
) -> list[Point]:
    """Weigh the pool's nets by equation 3, for each of ``n_sets`` training sets."""
    require_memory(
        pool.n_nets * int(np.prod(pool.prior.shape)), "Holding n_nets draws", limit=MAX_VALUES
    )
    require_memory(
        int(sizes.max()) * pool.problem.samples.shape[1], "The largest of sizes", limit=MAX_VALUES
    )
    scores, nets, points = pool.score(beta, runner), pool.draw_all(), []
    outcomes = pool.problem.log_g(scores), scores[:, sensitivity.SAMPLE_ERROR].copy()
    for size in sizes.tolist():
        work = pool.n_nets * (size + 1) * pool.problem.work_per_error(pool.prior.shape)
        run = functools.partial(_reweight, pool, nets, *outcomes, size, beta)
        shape, threaded = (n_sets, _WIDTH), pool.problem.threaded
        rows = runner.fill(f"size {size}", run, shape, block_size(n_sets, work), threaded=threaded)
        points.append(_average(pool, size, rows, independent=False))
    return points


def _training_sets(pool: Pool, count: int, size: int, rng: Generator) -> Array:
    samples = pool.problem.samples
    return samples[rng.integers(len(samples), size=(count, size))]


def _run_chains(pool: Pool, size: int, beta: float, block: Block, stop: Array) -> Array:
    problem, prior, target = pool.problem, pool.prior, pool.problem.target_error
    assert isinstance(prior, IndependentPrior)
    rng, quantiles = stream(pool.seed, "chains", size, block.start), prior.table()
    sets = np.ascontiguousarray(_training_sets(pool, block.size, size, rng).transpose(0, 2, 1))
    positions = rng.random((block.size, *prior.shape))
    nets = np.clip(prior.quantile(positions), quantiles[:, 0], quantiles[:, -1])

    def sweep(betas: Array, count: int) -> Array:
        trace = np.full((block.size, count), target)
        squared = problem.error == "squared"
        sweep_chains(sets, quantiles, squared, betas, rng, positions, nets, trace, stop)
        return trace / max(size, 1)

    # β is tuned on a scale that is linear near zero and logarithmic far from it, on both sides.
    matched = np.isnan(beta) and size > 0
    level, unit = np.zeros(block.size), 0.25 * np.prod(prior.shape) / (max(size, 1) * target)
    betas, traces = np.zeros(block.size), []
    for left in reversed(range(_TUNING_ROUNDS)):
        traces.append(sweep(betas, _SWEEPS_PER_ROUND))
        if matched:
            miss = np.log(np.maximum(traces[-1].mean(axis=1) / target, 1e-9))
            level += np.clip(2 * miss, -0.5, 0.5) * min(1, (left + 4) / _SETTLING_ROUNDS)
            betas = unit * np.sinh(level)
        elif size:  # Cooling gradually keeps a chain from freezing where it began.
            betas = np.full(block.size, beta * 0.8 ** max(left - _SETTLING_ROUNDS, 0))
    scores = []
    for _ in range(_SNAPSHOTS):
        traces.append(sweep(betas, _SWEEPS_PER_SNAPSHOT))
        scores.append(problem.score(nets, beta, stop))
    trace = np.hstack(traces[-_SETTLING_ROUNDS:])
    rows = np.ones((block.size, _WIDTH))
    rows[:, _LOG_G] = _log_mean(np.array([problem.log_g(part) for part in scores]), 1.0)
    rows[:, _ERROR] = np.mean(scores, axis=0)[:, sensitivity.SAMPLE_ERROR]
    rows[:, _TRAINING_ERROR] = trace.mean(axis=1)
    if matched:
        rows[(trace.min(axis=1) > target) | (trace.max(axis=1) < target), :_ESS] = np.nan
    return rows


def _reweight(
    pool: Pool,
    nets: Array,
    log_g: Array,
    errors: Array,
    size: int,
    beta: float,
    block: Block,
    stop: Array,
) -> Array:
    rng, rows = stream(pool.seed, "sets", size, block.start), np.full((block.size, _WIDTH), np.nan)
    for row, points in zip(rows, _training_sets(pool, block.size, size, rng), strict=True):
        training, slope = np.zeros(len(nets)), beta * size if size else 0.0
        for start, end in cut(len(nets) if size else 0, max(_VALUES_PER_TABLE // (size + 1), 1)):
            if stop[0]:
                return rows
            training[start:end] = pool.problem.table(nets[start:end], points, stop).mean(axis=1)
        if np.isnan(slope):
            slope = score_table(training[None], pool.problem.target_error, slope)[
                0, sensitivity.BETA
            ]
        if np.isnan(slope):
            row[_TRAINING_ERROR] = np.clip(
                pool.problem.target_error, training.min(), training.max()
            )
            continue
        weights = np.exp(-slope * (training - (training.min() if slope > 0 else training.max())))
        weights /= weights.sum()
        means = (weights * errors).sum(), 1 / (weights**2).sum(), (weights * training).sum()
        row[:] = _log_mean(log_g, weights), *means
    return rows


def _log_mean(log_g: Array, weights: Array | float) -> Array:
    """Average g over the first axis, in logs, leaving out the nets that have no g."""
    known = ~np.isnan(log_g)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_weights = np.log(known * weights)
        total = logsumexp(np.where(known, log_g, 0.0) + log_weights, axis=0)
        return total - logsumexp(log_weights, axis=0)


def _average(pool: Pool, size: int, rows: Array, *, independent: bool) -> Point:
    kept = rows[~np.isnan(rows[:, _ERROR])]
    if not len(kept):
        errors = rows[:, _TRAINING_ERROR]
        raise ValueError(
            f"No net can reach target_error={pool.problem.target_error:g} on {size:,} samples: "
            f"the closest training errors were {errors.min():.3g} to {errors.max():.3g}."
        )
    return Point(
        log_app=float(_log_mean(kept[:, _LOG_G], 1.0)),
        ess=len(kept) if independent else float(np.median(kept[:, _ESS])),
        expected_error=kept[:, _ERROR].mean(),
        n_dropped=len(rows) - len(kept),
    )
