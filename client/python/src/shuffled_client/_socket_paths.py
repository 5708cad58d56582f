"""Where the daemon's sockets are. The rules are those of the C++ client."""

import os

_SYSTEM_SOCKET = "/run/shuffled/shuffled.sock"


def default_socket() -> str:
    if chosen := os.environ.get("SHUFFLED_SOCKET"):
        return chosen
    if os.geteuid() == 0:
        return _SYSTEM_SOCKET
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    directory = f"{runtime}/shuffled" if _is_ours(runtime) else f"/tmp/shuffled-{os.geteuid()}"
    own = f"{directory}/shuffled.sock"
    # Anyone can make a directory in /tmp, so only the user's own is trusted.
    return own if _is_ours(directory) and os.path.exists(own) else _SYSTEM_SOCKET


def window_socket_of(path: str) -> str:
    """It is beside the real socket, not beside a link to it."""
    return (os.path.realpath(path) if os.path.islink(path) else path) + ".window"


def _is_ours(path: str) -> bool:
    try:
        return os.lstat(path).st_uid == os.geteuid()
    except OSError:
        return False
