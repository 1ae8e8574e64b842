"""Keeping a learner whole when a fit fails."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def all_or_nothing(fit: Method) -> Method:
    """Undo a method that raises. It must replace the learner's arrays, not write into them.

    scikit-learn's validation stores the new width first, so a fit that is refused later would
    leave that width beside the old weights.
    """

    @functools.wraps(fit)
    def guarded(self: Any, *arguments: Any, **options: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *arguments, **options)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)
