"""The progress bar."""

import logging
import weakref

from tqdm import tqdm

_SECONDS_BEFORE_SHOWING = 2
_bars: "weakref.WeakSet[tqdm]" = weakref.WeakSet()


def progress_bar(total: int | None, label: str, show: bool | None, unit: str = "sim") -> tqdm:
    """Open a bar on standard error. With ``show=None`` it appears only once the work is long."""
    bar = tqdm(
        total=total,
        desc=label,
        unit=unit,
        unit_scale=True,
        leave=False,
        disable=show is not None and not show,
        delay=0 if show else _SECONDS_BEFORE_SHOWING,
    )
    _bars.add(bar)
    return bar


def _clear_bars(_record: logging.LogRecord) -> bool:
    """Give a message a line of its own. A bar is drawn again at its next step."""
    for bar in list(_bars):
        bar.clear()
    return True


logging.getLogger("fastmeta").addFilter(_clear_bars)
