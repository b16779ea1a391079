"""How objects show themselves, in a terminal and in a notebook."""

from collections.abc import Iterable
from html import escape

type Summary = tuple[str, list[tuple[str, str]], list[str]]
"""A title, rows of a name and its value, and notes."""


class Shown:
    """A base for a class that gives its `_shown` summary. A dataclass needs `repr=False` too."""

    def _shown(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(*self._shown())

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        return as_html(*self._shown())


def as_text(title: str, rows: Iterable[tuple[str, str]], notes: Iterable[str]) -> str:
    """A title, with rows of a name and its value and then notes indented beneath it."""
    return "\n  ".join([title, *(f"{name} {value}" for name, value in rows), *notes])


def as_html(title: str, rows: Iterable[tuple[str, str]], notes: Iterable[str]) -> str:
    """The same as a table, with everything escaped."""
    cells = "".join(
        f'<tr><th>{escape(name)}</th><td style="text-align: left">{escape(value)}</td></tr>'
        for name, value in rows
    )
    paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<div><strong>{escape(title)}</strong><table>{cells}</table>{paragraphs}</div>"
