"""The data sets on which forecasts are chosen and judged.

The real ones ship with scikit-learn (the photographs china.jpg and flower.jpg, by danielbuechele
and vultilion under CC BY 2.0, and the handwritten digits of E. Alpaydin and C. Kaynak) and with
Matplotlib (its sample portrait, MRI slice, terrain models and membrane potential).
"""

import functools
from collections.abc import Callable

import numpy as np
from matplotlib import cbook, image
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from sklearn.datasets import load_digits, load_sample_image, make_swiss_roll

_SYNTHETIC_SIZE = 200_000


def _patches(picture: np.ndarray, side: int) -> np.ndarray:
    return sliding_window_view(picture, (side, side), axis=(-2, -1)).reshape(-1, side * side)


def _sample_bytes(name: str, dtype: str) -> np.ndarray:
    with cbook.get_sample_data(name) as file:
        return np.frombuffer(file.read(), dtype)


def _portrait() -> np.ndarray:
    return image.imread(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))


def _terrain_patches() -> np.ndarray:
    patches = _patches(cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"], 3)
    return patches - patches.mean(axis=1, keepdims=True)


def _mixture(rng: Generator, n: int, d: int, count: int, spread: float, decay: float) -> np.ndarray:
    shares = 1 / np.arange(1, count + 1) ** decay
    members = rng.choice(count, n, p=shares / shares.sum())
    centres, scales = rng.normal(0, spread, (count, d)), rng.uniform(0.5, 1.5, (count, 1))
    return centres[members] + scales[members] * rng.normal(size=(n, d))


_Maker = Callable[[Generator, int], np.ndarray]

# The method was chosen on the first half. The second is for reporting.
CHOOSING: dict[str, _Maker] = {
    "china pixels": lambda rng, n: load_sample_image("china.jpg").reshape(-1, 3),
    "flower patches": lambda rng, n: _patches(load_sample_image("flower.jpg").mean(axis=2), 4),
    "membrane windows": lambda rng, n: sliding_window_view(_sample_bytes("membrane.dat", "<f4"), 6),
    "terrain patches": lambda rng, n: _terrain_patches(),
    "paper's density": lambda rng, n: rng.random((n, 1)) ** 2,
    "normal, d=8": lambda rng, n: rng.normal(size=(n, 8)),
    "even mixture, d=4": lambda rng, n: _mixture(rng, n, 4, 12, 4.0, 0.0),
    "Student t8, d=2": lambda rng, n: rng.standard_t(8, (n, 2)),
}
REPORTING: dict[str, _Maker] = {
    "flower pixels": lambda rng, n: load_sample_image("flower.jpg").reshape(-1, 3),
    "portrait patches": lambda rng, n: _patches(_portrait().mean(axis=2), 3),
    "MRI patches": lambda rng, n: _patches(
        _sample_bytes("s1045.ima.gz", ">u2").reshape(256, -1), 4
    ),
    "digit patches": lambda rng, n: _patches(load_digits().images, 5),
    "uniform, d=2": lambda rng, n: rng.random((n, 2)),
    "Swiss roll": lambda rng, n: make_swiss_roll(n, noise=0.5, random_state=0)[0],
    "uneven mixture, d=10": lambda rng, n: _mixture(rng, n, 10, 25, 2.0, 1.0),
    "gamma, d=3": lambda rng, n: rng.gamma(2.0, size=(n, 3)),
}


@functools.cache
def population(name: str) -> np.ndarray:
    """Load a data set as (n, d) floats. Samples are drawn from it with replacement."""
    make = (CHOOSING | REPORTING)[name]
    return np.array(make(np.random.default_rng(0), _SYNTHETIC_SIZE), float, order="C")
