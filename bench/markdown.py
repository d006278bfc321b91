"""Tables as Markdown."""

from collections.abc import Iterable, Sequence


def markdown_row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def markdown_table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(map(markdown_row, (head, ["---"] * len(head), *rows)))
