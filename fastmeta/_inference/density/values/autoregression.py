"""Which earlier values tell of a value, and the regression of its residual on theirs."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtri

from fastmeta._inference.density.values.lattice import Lattice
from fastmeta._inference.density.values.surface import Terms
from fastmeta._kernels.density.neighbours import products_of
from fastmeta._kernels.density.values import Sites
from fastmeta._typing import Array

MAX_CLASSES = 64
_LEAST_USUAL = 8  # Positions of a class that others are shrunk to.
_FALSE_LINKS = 1e-4
_SURE = 2.0  # Times the evidence that a close link needs. There are many more far ones to try.
_MAX_FAR_LINKS = 5
_TESTED_PER_POSITION, _RANGE_OF_TESTED = 30, (20_000, 48_000)


def choose_neighbours(
    residuals: Array, lattice: Lattice, terms: Terms, is_rough: bool, rng: np.random.Generator
) -> tuple[Array, bool]:
    """Return ``(N, k)`` earlier positions, and whether their signs matter.

    The ``(n, N + 1)`` residuals end with zeros. A close value is kept if it or its size goes with
    the value or its size, in a way that may change with θ. A far one, such as last year's, must add
    to what the close ones tell.

    A mean that ``is_rough`` links all the residuals of a data set, and the neighbours would then
    stand in for θ. So there they must tell more than those of a random position do.
    """
    n, none = len(residuals), residuals.shape[1] - 1
    maps = terms.orthonormal(np.full(n, 1 / n))
    trends = (terms.table @ np.hstack(maps)).astype(np.float32)
    linear = trends[:, : sum(each.shape[1] for each in maps[:2])].clip(-3, 3)
    # Scaling each data set by its own size would link its values, so the size is a function of θ.
    roots = np.log(np.sqrt(np.abs(residuals)).mean(axis=1) + np.float32(1e-10))
    spreads = np.exp(2 * trends @ (roots @ trends / n)) * np.float32(1.5)

    def tables(rows: Array, columns: Array, n_close: int) -> list[Array]:
        raw = (residuals[rows[:, None], columns] / spreads[rows, None]).clip(-4, 4)
        return [_detrended(x, trends[rows]) for x in (raw, np.sqrt(np.abs(raw[:, : 1 + n_close])))]

    chosen, signed = [], False
    for own, n_close in zip(lattice.members, lattice.n_close, strict=True):
        m = min(int(np.clip(_TESTED_PER_POSITION * len(own), *_RANGE_OF_TESTED)), n * len(own))
        rows, places = np.divmod(np.sort(rng.choice(n * len(own), m, replace=False)), len(own))
        earlier, wrapped, basis = lattice.earlier[own], lattice.wrapped[own], linear[rows]
        every = np.column_stack([own, earlier, wrapped[:, 1, :2]]).astype(np.int32)
        table, sizes = tables(rows, columns := every[places], n_close)
        if is_rough:
            others = every[rng.permutation(places)]
            others[(columns == none) | (others == columns[:, :1])] = none
            for ours, theirs in zip((table, sizes), tables(rows, others, n_close), strict=True):
                ours[:, 1:] = (ours[:, 1:] - theirs[:, 1:]) * (theirs[:, 1:] != 0)
        by_sign, by_size = (
            np.maximum(*(_evidence(x[:, :1] * others[:, 1:], basis) for x in (table, sizes))) > 1
            for others in (table[:, : 1 + n_close], sizes)
        )
        linked = _with_far_links(table[:, :-2], by_sign | by_size, basis)
        signed |= bool(by_sign.any() or linked[n_close:].any())
        if signed and not is_rough and _evidence(table[:, :1] * table[:, -2:], basis).max() > _SURE:
            behind = np.minimum(earlier[:, :n_close], wrapped[:, 0, :n_close])
            chosen.append(np.hstack([behind, wrapped[:, 1, :n_close]]))
        else:
            chosen.append(earlier[:, linked])
    out = np.full((none, max(each.shape[1] for each in chosen)), none)
    for own, neighbours in zip(lattice.members, chosen, strict=True):
        out[own, : neighbours.shape[1]] = neighbours
    return out, signed


def _detrended(table: Array, trends: Array) -> Array:
    """Remove from each column what θ explains. Zeros stand for no value, and stay."""
    present = table != 0
    means = table.sum(axis=0) / np.maximum(present.sum(axis=0), 1).astype(np.float32)
    centred = (table - means) * present
    shares = present.mean(axis=0, dtype=np.float32) + np.float32(1e-6)
    coef = np.linalg.lstsq(trends.T @ trends, trends.T @ centred, rcond=1e-4)[0] / shares
    return (centred - trends @ (coef * (shares > 0.5))) * present


def _with_far_links(table: Array, close: Array, basis: Array) -> Array:
    """Add, one by one, the columns that best predict what the others leave of the first."""
    linked = np.pad(close, (0, table.shape[1] - 1 - len(close)))
    for _ in range(_MAX_FAR_LINKS * bool(len(linked))):
        known = table[:, 1:][:, linked]
        gram = (known.T @ known).astype(float) + 1e-3 * np.eye(known.shape[1])
        left = table - known @ np.linalg.solve(gram, known.T @ table).astype(np.float32)
        evidence = _evidence(left[:, :1] * left[:, 1:], basis) * ~linked
        if evidence.max() <= _SURE:
            break
        linked[evidence.argmax()] = True
    return linked


def _evidence(products: Array, basis: Array) -> Array:
    """Test whether each column has mean 0, overall and along θ. Over 1 is past chance."""
    scores = np.square(basis.T @ products) / (np.square(basis).T @ np.square(products) + 1e-20)
    overall, along = chdtri([1, len(scores)], _FALSE_LINKS)
    return np.maximum(scores[0] / overall, scores.sum(axis=0) / along)


def classes_of(neighbours: Array, channels: Array) -> Array:
    """Group the positions that have the same neighbours present. A few positions go singly."""
    n = len(channels)
    if n <= MAX_CLASSES:
        return np.arange(n)
    keys = channels + (channels.max() + 1) * (
        (neighbours < n) @ 2 ** np.arange(neighbours.shape[1])
    )
    _, labels, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_rare = np.argsort(np.argsort(-counts, kind="stable"))[labels] >= MAX_CLASSES
    return np.unique(np.where(is_rare, -1 - channels, keys), return_inverse=True)[1]


def fit_links(residuals: Array, sites: Sites, terms: Terms, weights: Array) -> Array:
    """Return the ``(f, classes, k)`` coefficients of each term of θ times each neighbour.

    Each class has an intercept too, or an error in the mean would pass for a long memory. A class
    at an edge has few positions, so it is shrunk to the largest class of its channel.
    """
    n, (neighbours, classes, channels, *_) = len(terms.table), sites
    turn = np.hstack(terms.orthonormal(np.full(n, 1 / n)))
    basis, table = terms.table @ turn, np.hstack([residuals, np.ones((n, 1), np.float32)])
    sizes, none = np.bincount(classes), len(classes)
    coef = np.zeros((len(sizes), basis.shape[1], neighbours.shape[1] + 1))
    usual: dict[int, Array] = {}
    for own in np.argsort(-sizes, kind="stable"):
        positions = np.flatnonzero(classes == own)
        columns = np.vstack([neighbours[positions].T, np.full(len(positions), none + 1)])
        if len(used := np.flatnonzero((columns != none).any(axis=1))) > 1:
            products = products_of(table, np.vstack([positions, columns[used]]))
            start = usual.get(channel := channels[positions[0]], coef[own])[:, used]
            coef[own][:, used] = _shrunk_fit(products, len(positions), basis, weights, start)
            if len(positions) >= _LEAST_USUAL:
                usual.setdefault(channel, coef[own])
    return np.ascontiguousarray(np.tensordot(turn, coef[..., :-1], (1, 1)))


def _shrunk_fit(products: Array, m: int, basis: Array, weights: Array, start: Array) -> Array:
    """Regress the first of some columns on the j others times the ``(n, r)`` basis.

    ``products`` holds each simulation's sums over m positions. The ``(r, j)`` coefficients of each
    term leave ``start`` only as far as they clearly must.
    """
    (r, j), n, weighted = start.shape, len(basis), basis * weights[:, None]
    pairs, pair_of = np.triu_indices(r), np.zeros((r, r), int)
    pair_of[pairs] = pair_of[pairs[::-1]] = np.arange(len(pairs[0]))
    sums = (weighted[:, pairs[0]] * basis[:, pairs[1]]).T @ products.reshape(n, -1)
    gram = (
        sums.reshape(-1, j + 1, j + 1)[:, 1:, 1:][pair_of].transpose(0, 2, 1, 3).reshape(r * j, -1)
    )
    # The sums are of single precision, and their rounding must not make this indefinite.
    gram[np.diag_indices(r * j)] += 1e-5 * gram.diagonal() + 1e-20
    # In the Cholesky basis each term's coefficients are independent, and can be shrunk alone.
    factor = np.linalg.cholesky(gram)
    white = solve_triangular(factor, (weighted.T @ products[:, 0, 1:]).ravel(), lower=True)
    noise = max(weights @ products[:, 0, 0] - white @ white, 0) / max(n * m - r * j, 1)
    moves = (white - start.ravel() @ factor).reshape(r, j)
    evidence = np.square(moves).sum(axis=1, keepdims=True) + 1e-300
    moves *= np.maximum(1 - noise * (j + np.sqrt(2 * j)) / evidence, 0)
    return start + solve_triangular(factor, moves.ravel(), trans="T", lower=True).reshape(r, j)
