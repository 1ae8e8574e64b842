"""From a model to an estimate. docs/architecture.md follows the data through these folders."""

import sys

from fastmeta._linear import algorithm2, moments

# Pickle is the only way to save Moments and PosteriorFusion, and older pickles name these modules.
sys.modules[f"{__name__}.moments"], sys.modules[f"{__name__}.iteration"] = moments, algorithm2
