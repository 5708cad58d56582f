"""What the view asks of the daemon."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shuffled_client import errors
from shuffled_client._connector import Connector, Options
from shuffled_client.client import Client
from shuffled_client.listings import AppInfo, LeaseInfo, PeerInfo
from shuffled_client.values import NodeStatus

# Short, and with no retries, since a click holds the notebook's kernel up.
_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class Snapshot:
    """With no `status` the daemon did not answer, and `failure` says why."""

    status: NodeStatus | None = None
    failure: str = ""
    link: str = ""
    apps: Sequence[AppInfo] = ()
    leases: Sequence[LeaseInfo] = ()
    peers: Sequence[PeerInfo] = ()

    @property
    def is_ready(self) -> bool:
        status = self.status
        if status is None or status.draining or status.run_directory_problem:
            return False
        return len(status.directory_problems) < len(status.data_directories)


class Node:
    def __init__(self, socket_path: str | None, secret: bytes | str, link: str | None) -> None:
        if link and not _is_web_link(link):
            raise errors.InvalidArgumentError(
                f"status_url must be an http, https or relative URL, not {link!r}"
            )
        # Not `connect`, which fails while the daemon is down.
        self.client = Client(Connector(Options(socket_path, _TIMEOUT_SECONDS, 0, 0)))
        self._secret = secret
        self._link = link

    def look(self) -> Snapshot:
        try:
            status = self.client.status()
            apps = self.client.apps(secret=self._secret)
            leases, peers = self.client.leases(), self.client.peers()
        except errors.ShuffledError as failure:
            return Snapshot(failure=str(failure))
        link = status.status_url if self._link is None else self._link
        return Snapshot(
            status,
            link=link if _is_web_link(link) else "",
            apps=sorted(apps, key=lambda app: (app.name, app.id)),
            leases=leases,
            peers=sorted(peers, key=lambda peer: peer.location.address),
        )

    def remove(self, app: AppInfo) -> None:
        try:
            self.client.remove_app(app.id)
        except errors.NotFoundError:
            # Only an administrator may name a secret's app by its id. Anyone else who is shown
            # such an app has its secret.
            if app.owner_uid is not None or not self._is_listed(app):
                raise
            self.client.app(app.name, secret=self._secret).remove()

    def _is_listed(self, app: AppInfo) -> bool:
        return any(one.id == app.id for one in self.client.apps(secret=self._secret))


def _is_web_link(url: str) -> bool:
    # Browsers drop spaces and control characters before they look for the scheme.
    if not url.isprintable() or " " in url:
        return False
    has_scheme = re.match(r"[^/?#]*:", url)
    return not has_scheme or url.lower().startswith(("http://", "https://"))
