"""The view for a terminal or a log."""

import unicodedata

from shuffled_client._view import tables
from shuffled_client._view.node import Snapshot
from shuffled_client._view.tables import Badge, Table


def printable(text: str) -> str:
    """Spells out what could move the cursor, start a line or turn the text's direction."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def report(snapshot: Snapshot, app_name: str | None) -> str:
    state, detail = tables.headline(snapshot)
    head = f"{state.text}: {printable(detail)}"
    if snapshot.status is None:
        return head
    if snapshot.link:
        head += f"\nStatus page: {snapshot.link}"
    apps = tables.apps([app for app in snapshot.apps if app_name in (None, app.name)])
    if app_name is not None:
        apps = apps._replace(when_empty=f"No app is named {app_name}.")
    listed = [apps, tables.leases(snapshot.leases), tables.peers(snapshot.peers)]
    return "\n\n".join([head, *map(_table, listed)])


def _table(table: Table) -> str:
    if not table.rows:
        return printable(table.when_empty)
    rows = [[heading.upper() for heading in table.headings]] + [
        [printable(cell.text if isinstance(cell, Badge) else cell) for cell in row]
        for row in table.rows
    ]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, heading: str, width: int) -> str:
        gap = " " * (width - _width(cell))
        return gap + cell if heading in tables.NUMBERS else cell + gap

    return "\n".join("  ".join(map(padded, row, table.headings, widths)).rstrip() for row in rows)


def _width(text: str) -> int:
    spacing = (letter for letter in text if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in spacing)
