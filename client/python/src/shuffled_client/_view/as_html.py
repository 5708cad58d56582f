"""The view's markup. Everything from a daemon or a user passes through `text`."""

import html

from shuffled_client._view import tables
from shuffled_client._view.as_text import printable
from shuffled_client._view.tables import Badge, Table

# The last two keep versions 2 and 3 of MathJax from reading "$..$" as a formula.
CLASSES = ("shuffled-view", "tex2jax_ignore", "mathjax_ignore")

# The colours come from the notebook's theme where it has one, and suit both light and dark.
STYLE = """<style>
.shuffled-view { --line: var(--jp-border-color2, #8884); max-width: 960px; padding: 10px 14px;
  border: 1px solid var(--line); border-radius: 6px; }
.shuffled-view .widget-html-content { min-width: 0; overflow-wrap: anywhere; }
.shuffled-view .widget-button { width: auto; padding: 0 12px; border-radius: 4px; flex: none; }
.shuffled-view h4 { margin: 0; width: 60px; font-size: 1.1em; }
.shuffled-view a { color: var(--jp-content-link-color, #1976d2); white-space: nowrap; }
.shuffled-view table { border-collapse: collapse; min-width: 300px; line-height: 1.5; }
.shuffled-view th, .shuffled-view td { padding: 4px 24px 4px 0; text-align: left;
  overflow-wrap: break-word; border-bottom: 1px solid var(--line); }
.shuffled-view .number { text-align: right; white-space: nowrap;
  font-variant-numeric: tabular-nums; }
.shuffled-view th, .shuffled-view .muted { color: var(--jp-ui-font-color2, #777); }
.shuffled-view .scroll { max-height: 300px; overflow: auto; }
.shuffled-view .section { margin-top: 14px; }
.shuffled-view .question { margin: 6px 2px; padding: 4px 8px; background: #d9822b22;
  border-left: 3px solid #d9822b; align-items: center; }
.shuffled-view .state { padding: 2px 9px; border-radius: 10px; color: #fff; font-size: 0.9em;
  font-weight: 600; white-space: nowrap; }
.shuffled-view .state.good { background: #1a7f37; }
.shuffled-view .state.warning { background: #9a6700; }
.shuffled-view .state.bad { background: #cf222e; }
.shuffled-view .state.quiet { background: #6e7781; }
</style>"""


def text(raw: str) -> str:
    return html.escape(printable(raw))


def muted(raw: str) -> str:
    return f'<span class="muted">{text(raw)}</span>'


def badge(state: Badge) -> str:
    return f'<span class="state {state.tone}">{text(state.text)}</span>'


def line(state: Badge, detail: str) -> str:
    return f"{badge(state)}&ensp;{text(detail)}"


def link(url: str) -> str:
    if not url:
        return muted("No status page")
    return f'<a href="{text(url)}" target="_blank" rel="noopener noreferrer">Status page</a>'


def table(listed: Table) -> str:
    if not listed.rows:
        return muted(listed.when_empty)

    def cell(tag: str, heading: str, value: str | Badge) -> str:
        kind = ' class="number"' if heading in tables.NUMBERS else ""
        return f"<{tag}{kind}>{badge(value) if isinstance(value, Badge) else text(value)}</{tag}>"

    rows = [[cell("th", heading, heading) for heading in listed.headings]] + [
        [cell("td", *pair) for pair in zip(listed.headings, row, strict=True)]
        for row in listed.rows
    ]
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    return f'<div class="scroll"><table>{body}</table></div>'
