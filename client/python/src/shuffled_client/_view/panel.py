"""The view in a notebook: its layout, and what its buttons do."""

import threading
from collections import Counter
from collections.abc import Callable

import ipywidgets
from IPython.display import display

from shuffled_client._view import as_html, as_text, tables
from shuffled_client._view.controls import Question, button, offer, section, show
from shuffled_client._view.node import Node, Snapshot
from shuffled_client._view.tables import Badge
from shuffled_client.errors import ShuffledError
from shuffled_client.listings import AppInfo

_POLL_SECONDS = 0.5


class Panel:
    """Clicks come on the kernel's thread. A wait has its own, so that cells can run meanwhile."""

    def __init__(self, node: Node, app_name: str | None) -> None:
        self._node = node
        self._lock = threading.RLock()
        self._snapshot = Snapshot()
        # It is picked as soon as it is listed, unless the user has picked another by then.
        self._wanted_name = app_name
        self._stop_waiting = threading.Event()

        self._headline = ipywidgets.HTML(layout={"flex": "1"})
        self._link = ipywidgets.HTML(layout={"flex": "none", "margin": "2px 10px"})
        self._wait = button("Wait until ready", self._start_wait)
        self._stop = button("Stop waiting", self._stop_wait, "warning")
        self._notice = ipywidgets.HTML()
        top = [self._headline, self._link, button("Refresh", self._refresh), self._wait, self._stop]

        self._app = ipywidgets.Dropdown().add_class("apps")
        self._app.observe(lambda _: self._on_pick(), "value")
        self._remove = button("Remove app", self._ask_to_remove)
        self._remove_question = Question("Remove")
        self._app_line, self._shuffles = ipywidgets.HTML(), ipywidgets.HTML()

        self._lease = ipywidgets.Dropdown().add_class("leases")
        self._release = button("Release lease", self._ask_to_release)
        self._release_question = Question("Release")
        self._lease.observe(lambda _: self._release_question.withdraw(), "value")
        self._leases, self._peers = ipywidgets.HTML(), ipywidgets.HTML()

        self._body = ipywidgets.VBox(
            [
                section("Apps", self._app, self._remove),
                self._remove_question.widget,
                self._app_line,
                self._shuffles,
                section("Leases", self._lease, self._release),
                self._release_question.widget,
                self._leases,
                section("Peers"),
                self._peers,
            ]
        )
        style = ipywidgets.HTML(as_html.STYLE, layout={"display": "none"})
        self._root = ipywidgets.VBox([style, ipywidgets.HBox(top), self._notice, self._body])
        for name in as_html.CLASSES:
            self._root.add_class(name)
        show(self._stop, False)

    def display(self) -> None:
        app_name = self._wanted_name
        self._refresh()
        forms = {
            "application/vnd.jupyter.widget-view+json": self._root.get_view_spec(),
            # For consoles and saved notebooks, which have no widgets.
            "text/plain": as_text.report(self._snapshot, app_name),
        }
        display(forms, raw=True)

    def _refresh(self) -> None:
        self._say("")
        self._draw(self._node.look())

    def _say(self, markup: str) -> None:
        self._notice.value = markup
        show(self._notice, bool(markup))

    def _draw(self, snapshot: Snapshot) -> None:
        with self._lock:
            self._snapshot = snapshot
            self._headline.value = as_html.line(*tables.headline(snapshot))
            self._link.value = as_html.link(snapshot.link) if snapshot.status else ""
            show(self._body, snapshot.status is not None)
            # The lists are left as they are, so that what was picked outlasts a restart.
            if snapshot.status is None:
                self._remove_question.withdraw()
                self._release_question.withdraw()
                return
            self._draw_apps()
            held = [lease for lease in snapshot.leases if not lease.is_waiting]
            offer(self._lease, {one.id: f"{one.id} {one.label}".rstrip() for one in held})
            for control in (self._lease, self._release):
                show(control, bool(held))
            self._leases.value = as_html.table(tables.leases(snapshot.leases))
            self._peers.value = as_html.table(tables.peers(snapshot.peers))

    def _draw_apps(self) -> None:
        apps, wanted_name = self._snapshot.apps, self._wanted_name
        names = Counter(app.name for app in apps)
        labels = {app.id: app.name for app in apps}
        for app in apps:
            if names[app.name] > 1:
                labels[app.id] += f" ({tables.owner(app)}, {app.id[:8]})"
        offer(self._app, labels)
        wanted = next((app.id for app in apps if app.name == wanted_name), None)
        self._app.value = wanted or self._app.value
        self._wanted_name = None if wanted else wanted_name
        for control in (self._app, self._remove, self._app_line):
            show(control, bool(apps))
        self._draw_shuffles()

    def _on_pick(self) -> None:
        with self._lock:
            self._wanted_name = None
            self._remove_question.withdraw()
            self._draw_shuffles()

    def _draw_shuffles(self) -> None:
        app = self._picked_app()
        if app is None:
            self._shuffles.value = as_html.muted("No apps.")
            return
        detail = f"{app.name}: {tables.contents(app)}, owned by {tables.owner(app)}"
        self._app_line.value = as_html.line(tables.app_state(app), detail)
        self._shuffles.value = as_html.table(tables.shuffles(app))

    def _picked_app(self) -> AppInfo | None:
        return next((app for app in self._snapshot.apps if app.id == self._app.value), None)

    def _ask_to_remove(self) -> None:
        app = self._picked_app()
        if app is None:
            return

        def remove() -> str:
            self._node.remove(app)
            rest = " It is listed for as long as a job is attached." if app.attached else ""
            return f"Removed “{app.name}” from this node.{rest}"

        question = f"Remove “{app.name}” from this node? It holds {tables.contents(app)} here."
        if app.attached:
            question += " A running job is attached to it."
        self._remove_question.ask(question, lambda: self._carry_out(remove))

    def _ask_to_release(self) -> None:
        lease = next((one for one in self._snapshot.leases if one.id == self._lease.value), None)
        if lease is None:
            return
        name = f"lease {lease.id}" + (f" “{lease.label}”" if lease.label else "")

        def release() -> str:
            was_held = self._node.client.release_lease(lease.id)
            return f"Released {name}." if was_held else f"The {name} had ended already."

        question = f"Release {name}? Its holder is not told, and may go on using the devices."
        self._release_question.ask(question, lambda: self._carry_out(release))

    def _carry_out(self, action: Callable[[], str]) -> None:
        try:
            outcome = as_html.line(Badge("done", "quiet"), action())
        except ShuffledError as failure:
            outcome = as_html.line(Badge("failed", "bad"), str(failure))
        self._draw(self._node.look())
        self._say(outcome)

    def _start_wait(self) -> None:
        with self._lock:
            self._stop_waiting.set()
            self._stop_waiting = stop = threading.Event()
            self._show_waiting(True, "Waiting until the daemon is ready…")
        threading.Thread(target=self._poll, args=[stop], name="shuffled-view", daemon=True).start()

    def _stop_wait(self) -> None:
        with self._lock:
            self._stop_waiting.set()
            self._show_waiting(False, "Stopped waiting.")

    def _poll(self, stop: threading.Event) -> None:
        # A widget that has been closed has no comm.
        while self._root.comm is not None and not stop.is_set():
            snapshot = self._node.look()
            with self._lock:
                if stop.is_set():
                    return
                self._draw(snapshot)
                if snapshot.is_ready:
                    self._show_waiting(False, "The daemon is ready.")
                    return
            stop.wait(_POLL_SECONDS)

    def _show_waiting(self, is_waiting: bool, notice: str) -> None:
        show(self._wait, not is_waiting)
        show(self._stop, is_waiting)
        self._say(as_html.muted(notice))
