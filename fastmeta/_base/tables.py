"""Results as tables, for a terminal and for Jupyter."""

import html
import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """A header, rows whose first cell is a name, and a note underneath."""

    header: list[str]
    rows: list[list[str]]
    note: str
    text_last: bool = False  # Whether the last column is prose, and so aligned left.

    def text(self) -> str:
        """Align the columns."""
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        left = {0, len(widths) - 1} if self.text_last else {0}
        aligned = [
            "  ".join(
                cell.ljust(width) if j in left else cell.rjust(width)
                for j, (cell, width) in enumerate(zip(line, widths, strict=True))
            ).rstrip()
            for line in lines
        ]
        return "\n".join([*aligned, self.note])

    def html(self) -> str:
        """Escape every cell, and keep MathJax from reading dollar signs in names."""

        def row(cells: list[str], tag: str) -> str:
            return (
                "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"
            )

        note = html.escape(self.note).replace("\n", "<br>")
        body = "".join(row(cells, "td") for cells in self.rows)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table><thead>{row(self.header, "th")}'
            f"</thead><tbody>{body}</tbody></table><p>{note}</p></div>"
        )


class Tabular:
    """A result that shows as its table."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def to_precision(values: Iterable[float], sd: float) -> list[str]:
    """Write numbers to the decimal place of their uncertainty's second digit."""
    if not 0 < sd < math.inf:
        return [f"{value:.6g}" for value in values]
    place = math.floor(math.log10(sd)) - 1
    if -7 <= place <= 5:
        return [f"{value:.{max(0, -place)}f}" for value in values]
    digits = [(value, math.floor(math.log10(abs(value) or sd)) - place) for value in values]
    return [f"{value:.{min(max(count, 1), 16)}e}" for value, count in digits]
