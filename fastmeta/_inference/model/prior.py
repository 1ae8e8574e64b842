"""A prior: named factors, cut by an optional constraint, and the regions to draw from."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, Protocol, runtime_checkable

import numpy as np

from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.model.dependent import Dependent
from fastmeta._inference.model.factors import Factor, is_distribution, parse_factor, parse_vector
from fastmeta._inference.model.named_function import NamedFunction
from fastmeta._inference.model.per_group import PerGroup
from fastmeta._inference.model.smoothed import Drawable, Smoothed
from fastmeta._inference.model.support import AllOf, Constraint, Support
from fastmeta._inference.model.vector import Vector, blocks_of, element_names
from fastmeta._inference.model.warp import RESOLUTION
from fastmeta._runs.pickling import reduce_by_value
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

PriorSpec = Mapping[Any, Any]

# Below this share, 10,000 draws would take 10⁸ tests of the constraint. By the time that it is
# judged, 20 draws should have passed, so chance seldom decides.
_MIN_ACCEPTANCE = 1e-4
_TRIES_BEFORE_GIVING_UP = 200_000
_MAX_CHUNK = 100_000  # Rows proposed at once, for memory.
_LARGEST = 1e150  # Sums of its squares stay under the largest float, 1.8e308.
# A share of draws that is worth a warning, and enough draws to see ten of them.
_SHARE_ON_A_BOUND = 0.01
_DRAWS_FOR_CHECKS = 1000


@runtime_checkable
class Region(Protocol):
    """A part of a prior. Within it the prior keeps its shape, so a posterior there is unchanged."""

    def contains(self, theta: Array) -> Array:
        """Tell which of ``(n, p)`` parameters lie inside."""

    def propose(self, prior: "Prior", n: int, rng: np.random.Generator) -> Array:
        """Draw up to ``n`` independent values from the prior within the region, unconstrained."""


class Prior:
    """A checked prior that can be sampled."""

    def __init__(self, entries: PriorSpec, constraint: Callable[[Array], Any] | None) -> None:
        if not isinstance(entries, Mapping):
            raise TypeError(f'prior must be a dict such as {{"mu": (-5, 5)}}, not {entries!r}.')
        if not entries:
            raise ValueError("prior is empty: name at least one parameter.")
        if constraint is not None and not callable(constraint):
            raise TypeError(f"constraint must be a function of theta, not {constraint!r}.")
        self.keys = {key: _names_of(key, entry) for key, entry in entries.items()}
        self.names: tuple[str, ...] = tuple(name for own in self.keys.values() for name in own)
        vectors = [key for key, entry in entries.items() if isinstance(entry, Vector)]
        for name in self.names:
            if self.names.count(name) > 1 or name in vectors:
                raise ValueError(f"prior names a parameter twice: {name!r}.")
        self.factors: list[tuple[Factor | Smoothed, list[int]]] = []  # Each with its columns.
        self.dependents: list[Dependent] = []  # Each comes after those that it takes.
        self.entries, self._constraint = dict(entries), constraint
        functions = {}
        for key, entry in entries.items():
            own = _unwrapped(entry)
            if isinstance(own, Drawable):
                # An estimate is one joint law, even if other parameters come between its own.
                keys = [each for each in entries if _unwrapped(entries[each]) is own]
                if key == keys[0]:
                    names = tuple(name for each in keys for name in self.keys[each])
                    self._keep(keys, [Smoothed.of(own, names, f"The prior of {key!r}")])
            elif (function := self._add(key, entry)) is not None:
                functions[key] = function
        supports = {tuple(columns): factor.support for factor, columns in self.factors}
        moving = self._add_dependents(functions, supports) if functions else ()
        self.support = _joined(supports, moving, constraint)
        self.per_group = self._per_group(functions)  # (p,)

    def _per_group(self, functions: dict[Any, NamedFunction]) -> Array:
        """Mark the parameters that each group has for itself."""
        marks = np.array(
            [isinstance(self.entries[key], PerGroup) for key, own in self.keys.items() for _ in own]
        )
        for key, entry in self.entries.items():
            if isinstance(entry, Vector) and isinstance(entry.prior, PerGroup):
                raise TypeError(
                    f"The Vector {key!r} cannot hold a PerGroup. Use one for each value."
                )
            taken = functions[key].arguments if key in functions else {}
            for name, block in taken.items():
                if marks[block.columns].any() and not isinstance(entry, PerGroup):
                    raise ValueError(
                        f"The prior of {key!r} takes {name!r}, which differs between groups. "
                        f"Make {key!r} a PerGroup too."
                    )
        return marks

    def refuse_groups(self, call: str) -> None:
        """Raise if a call that serves one data set at a time is given a hierarchy of groups."""
        if self.per_group.any():
            raise ValueError(
                f"{call} cannot serve a prior with PerGroup, since the groups must be weighed "
                "together. Use fit(model, groups)."
            )

    def _add(self, key: Any, entry: Any) -> NamedFunction | None:
        """Add the factors of an entry, or else return its function."""
        names, label, own = self.keys[key], f"The prior of {key!r}", _unwrapped(entry)
        if callable(own) and not is_distribution(own) and type(own).__name__ != "gaussian_kde":
            if isinstance(key, tuple) and len(key) > 1:
                raise TypeError(
                    f"{label} is a function, which serves one name or a Vector. SciPy's "
                    "multivariate distributions take no arrays of arguments."
                )
            return NamedFunction.of(own, blocks_of(self.names), label)
        factors = (
            parse_vector(names, own, label)
            if isinstance(entry, Vector)
            else [parse_factor(names, own, label)]
        )
        self._keep([key], factors)
        return None

    def _keep(self, keys: list[Any], factors: list[Factor | Smoothed]) -> None:
        """Share the columns of these entries out among the factors."""
        columns = [self.names.index(name) for key in keys for name in self.keys[key]]
        self.factors += zip(factors, np.reshape(columns, (len(factors), -1)).tolist(), strict=True)
        if len(factors) == 1 and isinstance(smoothed := factors[0], Smoothed):
            for key in keys:  # A worker need not fit it again.
                entry = self.entries[key]
                is_wrapped = isinstance(entry, Vector | PerGroup)
                self.entries[key] = replace(entry, prior=smoothed) if is_wrapped else smoothed

    def _add_dependents(
        self, functions: dict[Any, NamedFunction], supports: dict[tuple[int, ...], Support]
    ) -> tuple[Dependent, ...]:
        """Try each function on draws of those before it. Return those whose bounds move."""
        owner = [key for key, names in self.keys.items() for _ in names]
        needs = {
            key: [owner[j] for block in function.arguments.values() for j in block.columns]
            for key, function in functions.items()
        }
        try:
            order = [key for key in TopologicalSorter(needs).static_order() if key in functions]
        except CycleError as error:
            cycle = " → ".join(map(str, error.args[1]))
            raise ValueError(f"The priors depend on one another in a cycle: {cycle}.") from None
        rng = np.random.default_rng(0)
        moving = []
        theta = self.propose(10 * _DRAWS_FOR_CHECKS, rng)
        for key in order:
            columns = [j for j, own in enumerate(owner) if own == key]
            prior = Dependent.of(functions[key], columns, theta)
            self.dependents.append(prior)
            theta[:, columns] = prior.sample(theta, rng)
            ends = np.array(prior.laws(theta).bounds())
            fixed = (ends == ends[:, :1]).all(axis=1)
            if not fixed.all():
                moving.append(prior)
            low, high = np.where(fixed, ends[:, 0], [[-np.inf], [np.inf]])
            supports[tuple(columns)] = Factor(None, len(columns), low, high, prior.discrete).support
        return tuple(moving)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_by_value(Prior, self.entries, self._constraint)

    def propose(self, n: int, rng: np.random.Generator, box: Array | None = None) -> Array:
        """Draw ``(n, p)`` values before the constraint, cut to a ``(2, p)`` box where possible."""
        theta = np.zeros((n, len(self.names)))
        for factor, columns in self.factors:
            if box is None or isinstance(factor, Smoothed):
                theta[:, columns] = factor.sample(n, rng)
            else:
                theta[:, columns] = factor.sample_between(box[0, columns], box[1, columns], n, rng)
        for prior in self.dependents:
            theta[:, prior.columns] = prior.sample(theta, rng)
        return theta

    def sample(self, n: int, rng: np.random.Generator, region: Region | None = None) -> Array:
        """Draw ``(n, p)`` values that meet the constraint, and lie in the region if any."""
        kept = [np.empty((0, len(self.names)))]
        n_kept = n_tried = n_asked = 0
        while n_kept < n:
            wanted = (n - n_kept) * (n_asked + 1) / (n_kept + 1)
            chunk = int(min(1.05 * wanted + 16, max(n, _MAX_CHUNK)))
            with one_blas_thread():
                draws = region.propose(self, chunk, rng) if region else self.propose(chunk, rng)
            kept.append(draws[self.support.allows(draws)])
            n_kept, n_tried, n_asked = n_kept + len(kept[-1]), n_tried + len(draws), n_asked + chunk
            if n_tried >= _TRIES_BEFORE_GIVING_UP and n_kept < _MIN_ACCEPTANCE * n_tried:
                raise ValueError(
                    f"The constraint accepted {n_kept} of {n_tried:,} draws from the prior, and "
                    f"needs 1 in {1 / _MIN_ACCEPTANCE:,.0f}. Check that it can be met, or narrow "
                    "the prior."
                )
        return np.concatenate(kept)[:n]

    def support_of(self, draws: Array, rng: np.random.Generator) -> Support:
        """Return the support, with each range narrowed to what the constraint leaves of it."""
        support = self.support
        if support.constraint:
            free = self.propose(10_000, rng)
            low, high = draws.min(axis=0), draws.max(axis=0)
            # About 1 / n of free draws pass the extreme of n others. Many more show a cut.
            chance = 10 * (1 + len(free) / len(draws))
            support = replace(
                support,
                low=np.where((free < low).sum(axis=0) > chance, low, support.low),
                high=np.where((free > high).sum(axis=0) > chance, high, support.high),
            )
        return support.including(draws)

    def check_range(self) -> None:
        """Refuse draws that overflow, and warn of those that floating point cannot tell apart."""
        with np.errstate(all="ignore"):
            draws = self.propose(_DRAWS_FOR_CHECKS, np.random.default_rng(0))
        advice = "Narrow it, or put the prior on its logarithm and convert in the simulator."
        for name, values, *ends, discrete in zip(
            self.names, draws.T, *self.support.bounds, self.support.discrete, strict=True
        ):
            largest = np.abs(values).max()
            if not largest < _LARGEST:
                raise ValueError(
                    f"The prior of {name!r} draws values such as {largest:.3g}, whose squares "
                    f"overflow. {advice}"
                )
            share = np.mean(
                np.abs(values[:, None] - ends).min(axis=1) <= RESOLUTION * np.ptp(values)
            )
            if share > _SHARE_ON_A_BOUND and not discrete:
                warn(
                    f"The prior of {name!r} is so extreme that {share:.0%} of its draws cannot be "
                    f"told from its bound, so its estimates may be wrong. {advice}",
                    SimulationWarning,
                )

    def trial_draws(self) -> Array:
        """Draw ``(4, p)`` values at a fixed seed, with NaN from a prior that ignores its seed."""
        first, again = (self.propose(4, np.random.default_rng(0)) for _ in range(2))
        return np.where(first == again, first, np.nan)

    def describe(self, theta: Array) -> str:
        """Write one θ with its names, for a message."""
        pairs = zip(self.names, theta.tolist(), strict=True)
        return ", ".join(f"{name}={value!r}" for name, value in pairs)


def _joined(
    supports: dict[tuple[int, ...], Support],
    moving: tuple[Dependent, ...],
    constraint: Callable[[Array], Any] | None,
) -> Support:
    """Join the supports of these columns, with all the constraints that apply."""
    parts = sorted(supports)
    support = Support.join([supports[columns] for columns in parts])
    support = support.of(np.argsort(np.concatenate(parts)).tolist())
    every = list(range(len(support.low)))
    tests = [(test, list(columns)) for columns in parts if (test := supports[columns].constraint)]
    tests += [(prior.is_within_bounds, every) for prior in moving]
    if constraint:
        tests.append((Constraint(constraint), every))
    if len(tests) == 1 and tests[0][1] == every:
        return replace(support, constraint=tests[0][0])
    return replace(support, constraint=AllOf(tuple(tests)) if tests else None)


def _unwrapped(entry: Any) -> Any:
    """Return the prior inside a Vector or a PerGroup, and any other entry as it is."""
    return entry.prior if isinstance(entry, Vector | PerGroup) else entry


def _names_of(key: Any, entry: Any) -> tuple[str, ...]:
    names = key if isinstance(key, tuple) else (key,)
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"prior's keys must be names or tuples of names, not {key!r}.")
    if isinstance(entry, Drawable):  # The name of one of its vectors stands for the elements.
        blocks = blocks_of(entry.names)
        elements = (
            [entry.names[j] for j in blocks[x].columns] if x in blocks else [x] for x in names
        )
        return tuple(name for own in elements for name in own)
    if not isinstance(entry, Vector):
        return names
    if isinstance(key, tuple):
        raise TypeError(f"A Vector has one name, not {key!r}.")
    return element_names(key, entry.size)
