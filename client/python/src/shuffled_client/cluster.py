"""Private daemons on loopback, for trials and tests."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from shuffled_client import errors
from shuffled_client.client import Client, connect

_START_SECONDS = 60
_STOP_SECONDS = 15


class LocalNode:
    """One daemon. It stops by itself if this process is killed."""

    def __init__(self, program: str, directory: Path, flags: Sequence[str]) -> None:
        self.socket_path = str(directory / "socket")
        self.log_path = directory / "log"
        self.address = "127.0.0.1:0"
        self._command = [
            program,
            "--socket",
            self.socket_path,
            "--data-dir",
            str(directory / "data"),
        ]
        self._command += ["--set", "stop_with_parent=true", *flags]
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()

    def connect(self) -> Client:
        return connect(self.socket_path)

    def start(self) -> None:
        """After a `stop`, it comes back with its address and its outputs."""
        if self._process:
            return
        with self.log_path.open("ab") as log:
            # In a session of its own, so that a Ctrl-C that the program survives spares it too.
            self._process = subprocess.Popen(
                [*self._command, "--listen", self.address],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                with connect(self.socket_path, retry_for=0) as client:
                    self.address = client.status().location.address
                return
            except errors.UnavailableError:
                time.sleep(0.02)
        self.stop(signal.SIGKILL)
        said = self.log_path.read_text(errors="replace").strip()
        raise errors.FailedPreconditionError(f"the daemon did not start: {said}")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if not self._process or os.getpid() != self._owner:
            return
        self._process.send_signal(how)
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process = None


class LocalCluster(tuple[LocalNode, ...]):
    """The nodes, in order."""

    @property
    def socket_paths(self) -> list[str]:
        return [node.socket_path for node in self]


@contextmanager
def local_cluster(
    nodes: int = 2, *, flags: Sequence[str] = (), program: str | os.PathLike[str] | None = None
) -> Iterator[LocalCluster]:
    """Starts daemons with these `flags`, and at the end stops them and removes their data.

    The `program` is by default `shuffled` in the directory SHUFFLED_BIN, or else on the PATH.
    """
    errors.whole_number("nodes", nodes, 1, 256)
    wanted = os.fspath(program or "shuffled")
    found = shutil.which(wanted, path=os.environ.get("SHUFFLED_BIN"))
    if found is None:
        raise errors.FailedPreconditionError(
            f"cannot find the program {wanted!r}; install shuffled, or name its directory in "
            "SHUFFLED_BIN"
        )
    # A socket's path has at most 107 bytes, which a deep TMPDIR would not leave room for.
    parent = tempfile.gettempdir()
    directory = Path(tempfile.mkdtemp("", "shuffled-", parent if len(parent) < 60 else "/tmp"))
    owner = os.getpid()
    with ExitStack() as stack:
        stack.callback(
            lambda: os.getpid() == owner and shutil.rmtree(directory, ignore_errors=True)
        )
        started = []
        for number in range(nodes):
            (directory / str(number)).mkdir()
            started.append(LocalNode(found, directory / str(number), flags))
            stack.callback(started[-1].stop)
            started[-1].start()
        yield LocalCluster(started)
