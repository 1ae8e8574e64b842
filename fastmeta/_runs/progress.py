"""The progress bar."""

from tqdm import tqdm

_SECONDS_BEFORE_SHOWING = 2


def progress_bar(total: int | None, label: str, show: bool | None, unit: str = "sim") -> tqdm:
    """Open a bar on standard error. With ``show=None`` it appears only once the work is long."""
    return tqdm(
        total=total,
        desc=label,
        unit=unit,
        unit_scale=True,
        leave=False,
        disable=show is not None and not show,
        delay=0 if show else _SECONDS_BEFORE_SHOWING,
    )
