"""Throwaway certificates, for the tests and benchmarks."""

import shutil
from pathlib import Path

from tools.cluster import run

NEW_KEY = [
    "openssl",
    "req",
    "-x509",
    "-newkey",
    "ec",
    "-pkeyopt",
    "ec_paramgen_curve:P-256",
    "-noenc",
]
LONG_AGO = ["-not_before", "20200101000000Z", "-not_after", "20200102000000Z"]


class Authority:
    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self.certificate, self._key = directory / "authority.pem", directory / "authority.key"
        files = ["-keyout", self._key, "-out", self.certificate]
        run([*NEW_KEY, "-subj", f"/CN={directory.name}", *files])

    def issue(self, directory: Path, name: str = "node", *, expired: bool = False) -> list[str]:
        """Fills a directory with what a daemon needs, and returns the flags that use it."""
        directory.mkdir(exist_ok=True)
        files = {kind: directory / f"{kind}.pem" for kind in ("certificate", "key", "authority")}
        extensions = [
            "-addext",
            f"subjectAltName=DNS:{name}",
            "-addext",
            "basicConstraints=CA:FALSE",
        ]
        signer = ["-CA", self.certificate, "-CAkey", self._key, *(LONG_AGO if expired else [])]
        outputs = ["-keyout", files["key"], "-out", files["certificate"]]
        run([*NEW_KEY, "-subj", f"/CN={name}", *extensions, *signer, *outputs])
        shutil.copy(self.certificate, files["authority"])
        return ["--transport=tls", *(f"--set=tls.{kind}={file}" for kind, file in files.items())]
