"""A constraint as arrays, so that a saved estimator can keep to it with no code.

Bisection finds points on the boundary. Planes and quadrics through them are its faces, and a
decision tree on the side of each face gives the region. That is exact when the faces really are
flat or quadratic, and an approximation by tangents otherwise.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastmeta._base.errors import warn
from fastmeta._inference.model.bisection import bisect
from fastmeta._inference.model.support import Support
from fastmeta._kernels.regression.quadratic import expand
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

Test = Callable[[Array], Array]

# The first three bound the time of saving, and the size of the file.
_N_BOUNDARY_POINTS = 1000
_N_PROBES = 20_000
_MAX_FACES = 100
_MAX_PARAMETERS_FOR_QUADRICS = 10  # A quadric in p parameters has about p² / 2 terms.
# How near a point must be to count as explained: by an exact face, and by a tangent to a curve.
_ON_FACE = 1e-7
_ON_TANGENT = 2e-3


@dataclass(frozen=True)
class Boundary:
    """A stand-in for a constraint. Faces are in standardised coordinates."""

    centre: Array  # (p,)
    inverse_scale: Array  # (p,); 0 for a share that the others fix
    faces: Array  # (f, terms): coefficients of T(x) and of 1
    # The face to test, and the next node below and above it. A leaf is -1, its verdict and 0.
    nodes: Array  # (m, 3)

    @classmethod
    def fit(cls, test: Test, probes: Array, free: Array, rng: np.random.Generator) -> "Boundary":
        """Learn from ``(n, p)`` points on both sides. ``free`` marks the coordinates to use."""
        from sklearn.tree import DecisionTreeClassifier

        inside = test(probes)
        low, centre, high = np.quantile(probes, [0.1, 0.5, 0.9], axis=0)
        blank = cls(
            centre,
            free / np.where(high > low, high - low, 1),
            np.empty((0, 0)),
            np.array([[-1, 1, 0]]),
        )
        faces = np.empty((0, blank.terms(probes[:1]).shape[1]))
        if inside.all():
            return cls(centre, blank.inverse_scale, faces, blank.nodes)
        pairs = [rng.choice(probes[side], _N_BOUNDARY_POINTS) for side in (inside, ~inside)]
        with one_blas_thread():
            faces = blank._find_faces(test, pairs[0], pairs[1], probes[inside], rng)
        # Points just off the boundary teach the tree its thin corners.
        on = _crossings(test, *pairs)
        probes = np.vstack(
            [probes, *(on + step * (end - on) for end in pairs for step in (1e-4, 1e-2))]
        )
        sides = np.einsum("nt,ft->nf", blank.terms(probes), faces) > 0
        tree = DecisionTreeClassifier(random_state=0).fit(sides, test(probes)).tree_
        leaf, verdict = tree.children_left < 0, tree.value[:, 0].argmax(axis=1)
        columns = (
            np.where(leaf, -1, tree.feature),
            np.where(leaf, verdict, tree.children_left),
            np.where(leaf, 0, tree.children_right),
        )
        return cls(centre, blank.inverse_scale, faces, np.column_stack(columns).astype(np.int64))

    def __call__(self, theta: Array) -> Array:
        """Return which rows of ``(n, p)`` parameters pass."""
        terms, node = self.terms(theta), np.zeros(len(theta), np.int64)
        while len(rows := np.flatnonzero(self.nodes[node, 0] >= 0)):
            above = np.einsum("nt,nt->n", terms[rows], self.faces[self.nodes[node[rows], 0]]) > 0
            node[rows] = self.nodes[node[rows], 1 + above]
        return self.nodes[node, 1] == 1

    def terms(self, theta: Array) -> Array:
        """Return T(x) of the standardised free coordinates, followed by 1."""
        x = ((theta - self.centre) * self.inverse_scale)[:, self.inverse_scale > 0]
        terms = expand(x, "unique" if x.shape[1] <= _MAX_PARAMETERS_FOR_QUADRICS else "none")
        return np.column_stack([terms, np.ones(len(x))])

    def _find_faces(
        self, test: Test, inner: Array, outer: Array, accepted: Array, rng: np.random.Generator
    ) -> Array:
        on = self.terms(_crossings(test, inner, outer))
        linear = np.r_[np.arange(np.count_nonzero(self.inverse_scale)), on.shape[1] - 1]
        every, unexplained = np.arange(on.shape[1]), np.ones(len(on), bool)
        faces: list[Array] = []
        while unexplained.any() and len(faces) < _MAX_FACES:
            i = unexplained.argmax()
            # Shifting a crossing a little gives a patch of the same face.
            shifts = 3e-3 * np.subtract(*rng.choice(accepted, (2, 2 * on.shape[1] + 4)))
            patch = self.terms(_crossings(test, inner[i] + shifts, outer[i] + shifts))
            # A plane, a quadric, or a tangent. A few points past a corner would pass for a quadric.
            whole, few = patch, np.array_split(patch, len(patch) // (len(linear) + 2))
            forms = (linear, whole), *((linear, x) for x in few), (every, whole), (linear, whole)
            for used, patch in forms:
                face = _through(patch, used)
                if exact := np.abs(patch @ face).max() < 1e-13:
                    break
            near = np.abs(on @ face) < (_ON_FACE if exact else _ON_TANGENT)
            faces.append(
                _through(np.vstack([patch, on[np.abs(on @ face) < 1e-9]]), used) if exact else face
            )
            unexplained &= ~near
            unexplained[i] = False
        return np.array(faces)


def _crossings(test: Test, inner: Array, outer: Array) -> Array:
    """Find where the boundary lies between each pair of points, to the last of a float's bits."""
    return bisect(test, inner, outer, 54)[0]


def _through(terms: Array, used: Array) -> Array:
    """Return the unit combination of the used terms that is nearest to zero on these points."""
    face = np.zeros(terms.shape[1])
    face[used] = np.linalg.svd(terms[:, used], full_matrices=False).Vh[-1]
    return face


def stand_in_for(support: Support) -> Boundary | None:
    """Learn a support's constraint, and warn if the result is not exact."""
    if support.constraint is None or isinstance(support.constraint, Boundary):
        return support.constraint
    rng = np.random.default_rng(0)
    learn, check = (_probes(support, rng) for _ in range(2))
    boundary = Boundary.fit(
        support.constraint, np.vstack([support.anchors, learn]), support.free, rng
    )
    if n_wrong := np.count_nonzero(boundary(check) != support.constraint(check)):
        warn(
            f"A file cannot hold the constraint's code, and its stand-in misjudges {n_wrong:,} of "
            f"{len(check):,} points. Use load(path, model) to keep to the constraint exactly.",
            UserWarning,
        )
    return boundary


def _probes(support: Support, rng: np.random.Generator) -> Array:
    """Scatter points over the accepted draws and past them, where estimates may overshoot."""
    start, one, other = rng.choice(support.anchors, (3, _N_PROBES))
    reach = rng.choice([0.1, 0.5, 1.0], (_N_PROBES, 1)) * rng.uniform(0, 1, start.shape)
    return support.snap(support.reflect(start + reach * (one - other)), whole=False)
