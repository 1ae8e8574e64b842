"""Ready-made models: the 1978 influenza outbreak and three standard test problems."""

from fastmeta.examples._benchmarks import g_and_k, ma2, ricker
from fastmeta.examples._influenza import INFLUENZA_COUNTS, influenza

__all__ = ["INFLUENZA_COUNTS", "g_and_k", "influenza", "ma2", "ricker"]
