"""A look at one node: widgets in a notebook, and printed tables anywhere else."""

import importlib.util
import os
import sys

from shuffled_client._view import as_text
from shuffled_client._view.node import Node


def view(
    socket_path: str | os.PathLike[str] | None = None,
    *,
    app: str | None = None,
    secret: bytes | str = b"",
    status_url: str | None = None,
) -> None:
    """Shows the node's apps, shuffles, leases and peers, or that its daemon is down.

    The daemon is found as by `connect`. `app` names the app to pick at first, or the only one to
    print. `secret` adds the apps that it owns. `status_url` replaces the daemon's own link to its
    status page, as behind a proxy, and must be http, https or relative.
    """
    node = Node(None if socket_path is None else os.fspath(socket_path), secret, status_url)
    in_notebook = _is_in_notebook()
    if in_notebook and importlib.util.find_spec("ipywidgets"):
        from shuffled_client._view.panel import Panel

        Panel(node, app).display()
        return
    with node.client:
        print(as_text.report(node.look(), app))
    if in_notebook:
        print("\nFor buttons and colours: %pip install 'shuffled-client[notebook]'")


def _is_in_notebook() -> bool:
    # A kernel has imported IPython already. IPython in a terminal has no kernel.
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
