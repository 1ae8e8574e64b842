"""Reading back the figures that benchmarks printed, to quote them in a page."""

import re
from collections.abc import Callable
from typing import NamedTuple

from bench.report import RESULTS

_LINE = re.compile(r"(.+?) +((?:(?:-?[\d.]+(?:e[+-]\d+)?|inf)(?: |$))+)(?:\(|right$|$)")


class Line(NamedTuple):
    label: str
    values: list[float]
    is_missed: bool


def lines_of(name: str) -> list[Line]:
    texts = (RESULTS / f"{name}.txt").read_text(encoding="utf-8").splitlines()[1:]
    return [
        Line(found[1], [*map(float, found[2].split())], text.endswith("MISSED"))
        for text in texts
        if (found := _LINE.match(text))
    ]


def figures(name: str) -> dict[str, list[float]]:
    """Read the numbers that a benchmark printed after each label."""
    return {line.label: line.values for line in lines_of(name)}


def matching(name: str, pattern: str) -> list[Line]:
    """List the lines whose labels hold a pattern, of which there must be some."""
    if not (lines := [line for line in lines_of(name) if re.search(pattern, line.label)]):
        raise KeyError(f"{name}.txt has no label like {pattern!r}.")
    return lines


def values(name: str, pattern: str, at: int | None = None) -> list[float]:
    """List those lines' numbers, or only the one ``at`` a place in each."""
    lines = matching(name, pattern)
    return [x for line in lines for x in (line.values if at is None else [line.values[at]])]


def _remark(name: str, pattern: str) -> str:
    return " (missed)" * any(line.is_missed for line in matching(name, pattern))


def quote(
    name: str, pattern: str, spec: str = ".2f", at: int | None = None, pick: Callable = max
) -> str:
    """Format the greatest such number, and say if a target was missed."""
    return format(pick(values(name, pattern, at)), spec) + _remark(name, pattern)


def span(name: str, pattern: str, spec: str = ".2f", at: int | None = None) -> str:
    """Format the range of such numbers likewise."""
    low, high = (format(end(values(name, pattern, at)), spec) for end in (min, max))
    return (low if low == high else f"{low.rstrip('%')}–{high}") + _remark(name, pattern)


def count(name: str, pattern: str) -> str:
    """Return the first number within a label, such as that of the runs which it counts."""
    return re.findall(r"\d+", matching(name, pattern)[0].label)[0]


def origin(name: str) -> str:
    """Name the commit of the library and the processor that a benchmark last ran on."""
    return origin_in((RESULTS / f"{name}.txt").read_text(encoding="utf-8"))


def origin_in(header: str) -> str:
    found = re.match(r"Processor: (\w+), .* Commit: (\S+)\.", header)
    if not found:
        raise ValueError(f"This result names no commit, so run it again: {header[:60]!r}")
    return f"commit {found[2]} on a {found[1]}"
