"""The settings of a Spark app that shuffles through a Celeborn that is running already."""

import socket
import zipfile
from pathlib import Path

from tools.cluster import CommandError

MANAGER = "org.apache.spark.shuffle.celeborn.SparkShuffleManager"


def settings(master: str, jar: Path) -> dict[str, str]:
    """Checks both first, since Spark would take a minute to fail, and bury the reason."""
    _require_client(jar)
    _require_listener(master)
    return {
        "spark.shuffle.manager": MANAGER,
        "spark.celeborn.master.endpoints": master,
        # Otherwise it may quietly use Spark's own shuffle.
        "spark.celeborn.client.spark.shuffle.fallback.policy": "NEVER",
        "spark.driver.extraClassPath": str(jar.resolve()),
        "spark.executor.extraClassPath": str(jar.resolve()),
    }


def _require_client(jar: Path) -> None:
    try:
        with zipfile.ZipFile(jar) as classes:
            names = classes.namelist()
    except (OSError, zipfile.BadZipFile) as error:
        raise CommandError(f"cannot read Celeborn's client jar {jar}: {error}") from error
    if f"{MANAGER.replace('.', '/')}.class" not in names:
        raise CommandError(f"{jar} is not Celeborn's client for Spark: it has no {MANAGER}")


def _require_listener(master: str) -> None:
    host, _, port = master.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise CommandError(f"Celeborn's master must be given as HOST:PORT, and not '{master}'")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise CommandError(f"Celeborn's master at {master} does not answer: {error}") from error
