"""Stands between clients and their daemon, and cuts the connection at one commit."""

import re
import socket
import threading
from contextlib import suppress
from pathlib import Path

HTTP2_PREFACE_BYTES, FRAME_HEADER_BYTES = 24, 9
# PublishRequest.commit ends its message: a token of 16 bytes, and the output's size.
COMMIT = re.compile(rb"\x1a.\x0a\x10.{16}\x10([\x80-\xff]*[\x00-\x7f])\Z", re.DOTALL)


class Relay:
    def __init__(self, daemon):
        self.socket = daemon.socket.with_name("relay")
        self._daemon = daemon
        self.cut_at(None)
        Path(f"{self.socket}.window").symlink_to(f"{daemon.socket}.window")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self.socket))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_at(self, number, lands=False):
        """Counts commits from 0 again. The one that is cut gets no reply, even if it lands."""
        self.commit_sizes, self.has_cut = [], False
        self._number, self._lands = number, lands

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        muted = threading.Event()
        with client, socket.socket(socket.AF_UNIX) as daemon, suppress(OSError):
            daemon.connect(str(self._daemon.socket))
            threading.Thread(target=self._answer, args=[daemon, client, muted], daemon=True).start()
            with client.makefile("rb") as requests:
                daemon.sendall(requests.read(HTTP2_PREFACE_BYTES))
                while header := requests.read(FRAME_HEADER_BYTES):
                    frame = header + requests.read(int.from_bytes(header[:3]))
                    if self._is_to_cut(frame):
                        muted.set()
                        self._cut(daemon, frame)
                        break
                    daemon.sendall(frame)
            daemon.shutdown(socket.SHUT_RDWR)

    def _is_to_cut(self, frame):
        if not (commit := COMMIT.search(frame[-40:])):
            return False
        self.commit_sizes.append(sum((byte & 127) << 7 * at for at, byte in enumerate(commit[1])))
        return len(self.commit_sizes) - 1 == self._number

    def _cut(self, daemon, frame):
        self.has_cut = True
        if self._lands:
            before = self._stored_outputs()
            daemon.sendall(frame)
            while self._stored_outputs() == before:
                pass

    def _stored_outputs(self):
        return self._daemon.json("status")["stored"]["outputs"]

    @staticmethod
    def _answer(daemon, client, muted):
        with suppress(OSError):
            while data := daemon.recv(1 << 16):
                if not muted.is_set():
                    client.sendall(data)
