"""Results that print as a table, render in Jupyter and convert to a data frame."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

# Heading -> cells. The first column labels the rows.
TableCells = Mapping[str, Any]


def _format_column(cells: Iterable[Any]) -> tuple[list[str], bool]:
    """The cells as text, and whether they are numbers, which align right."""
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    floats = [abs(cell) for cell in cells if isinstance(cell, float) and np.isfinite(cell)]
    largest = max(floats, default=0)
    # One number of decimals to a column, so that the points line up.
    decimals = 4 if largest < 10 else 2
    spec = f".{decimals}f" if largest == 0 or 0.01 <= largest < 1e7 else ".2e"

    def format_cell(cell: Any) -> str:
        if cell is None or cell != cell:
            return "-"
        if isinstance(cell, bool):
            return "yes" if cell else "no"
        if isinstance(cell, float):
            text = format(cell, spec)
            return text.lstrip("-") if float(text) == 0 else text
        if isinstance(cell, tuple | list):
            return ", ".join(map(format_cell, cell))
        return " ".join(str(cell).splitlines())

    is_numeric = not any(isinstance(cell, str | bool | tuple | list) for cell in cells)
    return list(map(format_cell, cells)), is_numeric


def _format(columns: TableCells) -> list[tuple[list[str], bool]]:
    """Each column as text under its heading."""
    formatted = []
    for heading, cells in columns.items():
        texts, is_numeric = _format_column(cells)
        if heading.endswith("pvalue"):  # never shown as zero
            texts = [
                "<0.0001" if cell is not None and cell < 1e-4 else _format_column([cell, 1.0])[0][0]
                for cell in cells
            ]
        formatted.append(([heading, *texts], is_numeric))
    return formatted


def _text_lines(columns: TableCells) -> list[str]:
    padded = []
    for texts, is_numeric in _format(columns):
        width, pad = max(map(len, texts)), str.rjust if is_numeric else str.ljust
        padded.append([pad(text, width) for text in (texts[0], "-" * width, *texts[1:])])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _tag(name: str, text: str, align: str = "left") -> str:
    from html import escape

    return f'<{name} style="text-align:{align}">{escape(text)}</{name}>'


def _html_table(columns: TableCells) -> str:
    cells = [
        [
            _tag("td" if row else "th", text, "right" if is_numeric else "left")
            for row, text in enumerate(texts)
        ]
        for texts, is_numeric in _format(columns)
    ]
    head, *body = (f"<tr>{''.join(row)}</tr>" for row in zip(*cells, strict=True))
    return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"


def some_of(names: Sequence[str], most: int = 60) -> str:
    """A list for a sentence, cut short if it is long."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


class Report:
    """A result supplies `_title` and `_columns`, and may add `_more_tables` and `_notes`."""

    def __init_subclass__(cls) -> None:
        # A dataclass writes its own __repr__ unless the class itself has one.
        cls.__repr__ = Report.__repr__  # type: ignore[method-assign]

    def _title(self) -> str:
        raise NotImplementedError

    def _columns(self) -> TableCells:
        """The main table. None and NaN print as a dash."""
        raise NotImplementedError

    def _more_tables(self) -> Sequence[TableCells]:
        return ()

    def _tables(self) -> Sequence[TableCells]:
        """The tables to print."""
        return (self._columns(), *self._more_tables())

    def _notes(self) -> Sequence[str]:
        """Sentences to print under the tables."""
        return ()

    def __repr__(self) -> str:
        from textwrap import fill

        tables = ("\n".join(_text_lines(table)) for table in self._tables())
        notes = "\n".join(fill(note, 88, break_on_hyphens=False) for note in self._notes())
        return "\n\n".join(filter(None, (self._title(), *tables, notes)))

    def _repr_html_(self) -> str:
        tables = map(_html_table, self._tables())
        notes = (_tag("p", note) for note in self._notes())
        # These classes keep MathJax 2 and 3 from reading dollar signs in names as formulas.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<strong>{_tag('p', self._title())}</strong>{''.join([*tables, *notes])}</div>"
        )

    def to_frame(self) -> Any:
        """The main table as a pandas DataFrame at full precision, indexed by its first column."""
        import pandas as pd

        columns = self._columns()
        return pd.DataFrame(dict(columns)).set_index(next(iter(columns)))
