"""The two fusion tasks. Each gives two disjoint sets, Φ and Ψ, of (X, y)."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

Labelled = tuple[NDArray[np.float64], NDArray[np.int64]]


def digits(seed: int) -> tuple[Labelled, Labelled]:
    """Classify the noisy top and bottom halves of scikit-learn's digits (Alpaydin and Kaynak)."""
    rng = np.random.default_rng(seed)
    images, labels = load_digits(return_X_y=True)
    images = images / 16 + rng.normal(0, 0.3, images.shape)
    own, phi, psi = np.split(rng.permutation(len(labels)), [397, 1097])
    halves = np.hsplit(images, 2)
    views = [LogisticRegression(max_iter=1000).fit(half[own], labels[own]) for half in halves]
    X = np.hstack([view.predict_proba(half) for view, half in zip(views, halves, strict=True)])
    return (X[phi], labels[phi]), (X[psi], labels[psi])


def phonemes(seed: int, n: int = 100_000, n_classes: int = 55) -> tuple[Labelled, Labelled]:
    """Simulate a task of the paper's size, whose views score about 60% and 40% as its own do.

    Each view is a 12-dimensional Gaussian around its class's centre. The views' noises are
    correlated, and their posteriors are slightly too sharp or too flat.
    """
    rng = np.random.default_rng(seed)
    frequencies = 1 / (np.arange(n_classes) + 2)
    frequencies /= frequencies.sum()
    labels = rng.choice(n_classes, 2 * n, p=frequencies)
    common_centres = rng.standard_normal((n_classes, 12))
    common_noise = rng.standard_normal((2 * n, 12))
    views = []
    for separation, sharpness in ((0.78, 1.2), (0.53, 0.8)):
        centres = separation * (0.8 * common_centres + 0.6 * rng.standard_normal((n_classes, 12)))
        points = centres[labels] + 0.7 * common_noise + 0.51**0.5 * rng.standard_normal((2 * n, 12))
        scores = points @ centres.T - (centres**2).sum(axis=1) / 2 + np.log(frequencies)
        views.append(softmax(sharpness * scores, axis=1))
    X = np.hstack(views)
    return (X[:n], labels[:n]), (X[n:], labels[n:])
