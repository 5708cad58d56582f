"""Connects to a daemon's socket, unless another user could have put it there."""

import errno
import os
import socket
import stat
import struct

from shuffled_client import errors

_CREDENTIALS = struct.Struct("iII")
_MOST_LINKS = 40


def dial(path: str) -> socket.socket:
    """Never waits, nor does the socket. BlockingIOError means that the daemon's queue is full."""
    connected = socket.socket(socket.AF_UNIX)
    try:
        connected.setblocking(False)
        connected.connect(path)
        _require_trust(connected, path)
    except BaseException:
        connected.close()
        raise
    return connected


def _require_trust(connected: socket.socket, path: str) -> None:
    credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, uid, _ = _CREDENTIALS.unpack(credentials)
    trusted = (0, os.geteuid())
    if uid not in trusted and (part := _part_open_to_others(path, trusted)):
        raise errors.PermissionDeniedError(
            f"the socket {path} is served by uid {uid}, and any user could have made {part}; "
            "put it in a directory that only the daemon's user can write to",
            errors.Scope.LOCAL_DAEMON,
        )


def _part_open_to_others(path: str, trusted: tuple[int, ...]) -> str | None:
    """Follows the path as the kernel does, since any link on the way could have been planted."""
    if path.startswith("\0"):
        return "an abstract socket"
    here, links = "/", 0
    names = (path if os.path.isabs(path) else f"{os.getcwd()}/{path}").split("/")
    while names:
        name = names.pop(0)
        entry = os.path.normpath(os.path.join(here, name))
        if name not in ("", ".", ".."):
            mode, found = os.stat(here).st_mode, os.lstat(entry)
            if mode & stat.S_IWOTH and not (mode & stat.S_ISVTX and found.st_uid in trusted):
                return entry
            if stat.S_ISLNK(found.st_mode):
                if (links := links + 1) > _MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                target = os.readlink(entry)
                names[:0] = target.split("/")
                entry = "/" if os.path.isabs(target) else here
        here = entry
    return None
