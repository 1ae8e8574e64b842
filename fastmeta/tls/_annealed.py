"""The annealed approximation: equations 7 and 21, from the g of nets drawn from the prior."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._kernels.competitive import sensitivity
from fastmeta._runs.blocks import Block, Runner, block_size, cut
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array
from fastmeta.tls._priors import Prior
from fastmeta.tls._problem import Problem
from fastmeta.tls._tables import pooled_beta

_POOLED_NETS = 10_000


class Point(NamedTuple):
    """The prediction at one training set size."""

    log_app: float
    ess: float
    expected_error: float
    n_dropped: int


class Pool(NamedTuple):
    """``n_nets`` nets from the prior. They are drawn afresh when needed, and never stored."""

    problem: Problem
    prior: Prior
    n_nets: int
    seed: SeedSequence

    @property
    def threaded(self) -> bool:
        """Whether blocks gain from threads."""
        return self.problem.threaded and self.prior.threaded

    @property
    def block_size(self) -> int:
        """The number of nets that share a random stream."""
        return block_size(self.n_nets, self.problem.work_per_net(self.prior.shape))

    def draw(self, block: Block, stop: Array) -> Array:
        """Draw a block's nets."""
        return self.prior.draw(block, stream(self.seed, "nets", block.start), stop)

    def draw_all(self) -> Array:
        """Draw all the nets, ``(P, k, d)``."""
        stop = np.zeros(1, np.bool_)
        return np.concatenate([self.draw(b, stop) for b in cut(self.n_nets, self.block_size)])

    def score(self, beta: float, runner: Runner) -> Array:
        """Give every net the scores that ``sensitivity`` lists. A ``beta`` of NaN is solved."""
        work = functools.partial(self._score_block, beta, True)
        shape = self.n_nets, sensitivity.N_SCORES
        return runner.fill("nets", work, shape, self.block_size, threaded=self.threaded)

    def pooled_beta(self, runner: Runner) -> float:
        """Solve for one β on the first nets, which are enough to fix a single number."""
        size = self.block_size
        shape = min(self.n_nets, -(-_POOLED_NETS // size) * size), sensitivity.N_SCORES
        unsaved = Runner(runner.executor, runner.progress)

        def score(beta: float) -> Array:
            work = functools.partial(self._score_block, beta, False)
            return unsaved.fill("pooled β", work, shape, size, threaded=self.threaded)

        beta = pooled_beta(score, self.problem.target_error)
        if np.isnan(beta):
            least, most = score(0.0)[:, [sensitivity.LEAST, sensitivity.MOST]].mean(axis=0)
            raise ValueError(
                f"No pooled β can reach target_error={self.problem.target_error:g}: it must lie "
                f"between {least:.3g} and {most:.3g}, the nets' mean least and largest errors."
            )
        return beta

    def _score_block(self, beta: float, on_samples: bool, block: Block, stop: Array) -> Array:
        return self.problem.score(self.draw(block, stop), beta, stop, on_samples=on_samples)


class Ensemble(NamedTuple):
    """The log g and mean sample error of the nets that have a β, or of bins of ``counts`` nets."""

    log_g: Array
    error: Array
    counts: Array | float
    n_dropped: int

    @classmethod
    def of(cls, problem: Problem, scores: Array, n_bins: int | None) -> "Ensemble":
        """Drop the nets with no root, and with ``n_bins`` make a histogram of g."""
        kept = ~np.isnan(scores[:, sensitivity.BETA])
        if not kept.any():
            least, most = scores[:, sensitivity.LEAST].min(), scores[:, sensitivity.MOST].max()
            raise ValueError(
                f"No net can reach target_error={problem.target_error:g}: equation 19 has a root "
                f"only between a net's least and largest errors over the domain, and those of "
                f"all {len(scores):,} nets lie between {least:.3g} and {most:.3g}."
            )
        log_g, error = problem.log_g(scores)[kept], scores[kept, sensitivity.SAMPLE_ERROR]
        n_dropped = len(scores) - len(log_g)
        if n_bins is None:
            return cls(log_g, error, 1.0, n_dropped)
        share = np.exp(log_g - log_g.max())
        place = (share - share.min()) / (np.ptp(share) or 1.0)
        _, bins, counts = np.unique(
            np.minimum(place * n_bins, n_bins - 1).astype(int),
            return_inverse=True,
            return_counts=True,
        )
        means = np.maximum(np.bincount(bins, share) / counts, np.finfo(float).tiny)
        return cls(
            np.log(means) + log_g.max(), np.bincount(bins, error) / counts, counts, n_dropped
        )

    def at(self, size: int) -> Point:
        """Weigh each net by gᵐ, relative to the largest so that no power overflows."""
        top = self.log_g.max()
        powers = np.exp(size * (self.log_g - top))
        weights = self.counts * powers
        total = weights.sum()
        return Point(
            log_app=top + np.log((weights * np.exp(self.log_g - top)).sum() / total),
            ess=total**2 / (weights * powers).sum(),
            expected_error=(weights * self.error).sum() / total,
            n_dropped=self.n_dropped,
        )
