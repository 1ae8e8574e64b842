"""The type that nearly every signature uses."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
