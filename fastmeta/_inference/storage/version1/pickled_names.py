"""The modules that pickles of `Moments` and `PosteriorFusion` name, since those have no `save`."""

import sys

from fastmeta._linear import algorithm2, moments

sys.modules["fastmeta._inference.moments"] = moments
sys.modules["fastmeta._inference.iteration"] = algorithm2
