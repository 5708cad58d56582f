"""The widgets that the panel is made of."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from shuffled_client._view import as_html
from shuffled_client._view.as_text import printable


def button(label: str, on_click: Callable[[], None], style: str = "") -> Any:
    made = ipywidgets.Button(description=label, button_style=style)
    made.on_click(lambda _: on_click())
    return made


def section(title: str, *controls: Any) -> Any:
    return ipywidgets.HBox([ipywidgets.HTML(f"<h4>{title}</h4>"), *controls]).add_class("section")


def show(widget: Any, is_shown: bool) -> None:
    widget.layout.display = None if is_shown else "none"


def offer(dropdown: Any, labels: dict[str, str]) -> None:
    """Lists the labels of some ids, and keeps the one that is picked if it is still among them."""
    picked = dropdown.value
    options = tuple((printable(label), key) for key, label in labels.items())
    if options != dropdown.options:
        dropdown.options = options
        dropdown.value = picked if picked in labels else next(iter(labels), None)


class Question:
    """Holds an action back until it is confirmed. The action is fixed when it is asked about."""

    def __init__(self, verb: str) -> None:
        self._action: Callable[[], None] | None = None
        self._text = ipywidgets.HTML(layout={"flex": "1"})
        answers = [button(verb, self._confirm, "danger"), button("Cancel", self.withdraw)]
        self.widget = ipywidgets.HBox([self._text, *answers]).add_class("question")
        self.withdraw()

    def ask(self, question: str, action: Callable[[], None]) -> None:
        self._action = action
        self._text.value = as_html.text(question)
        show(self.widget, True)

    def withdraw(self) -> None:
        self._action = None
        show(self.widget, False)

    def _confirm(self) -> None:
        action = self._action
        self.withdraw()
        # The second click of a double click finds nothing.
        if action:
            action()
