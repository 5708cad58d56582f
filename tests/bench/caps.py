"""Holds processes to little memory and to a cloud volume's pace, in cgroups below the caller's."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from tools.cluster import CommandError

READS_PER_SECOND = 3000
READ_BYTES_PER_SECOND = 250_000_000


@dataclass
class Caps:
    """A page of the cache counts against the group that first read or wrote it."""

    version: int
    memory_group: Path
    # Version 2 has one group for both.
    disk_group: Path
    device: str

    @property
    def wrapper(self) -> list[str]:
        """Put before a command, it joins the group and then becomes that command."""
        script = 'echo $$ >"$1" && echo $$ >"$2" && shift 2 && exec "$@"'
        return ["sh", "-c", script, "caps", *map(str, self._member_lists())]

    def admit(self, pid: int) -> None:
        """Moves a running process in. The memory that it has already is not counted."""
        for members in self._member_lists():
            members.write_text(str(pid))

    def limit_memory(self, size: int) -> None:
        """The limit is on the members' own memory and their page cache together."""
        name = "memory.limit_in_bytes" if self.version == 1 else "memory.max"
        (self.memory_group / name).write_text(str(size))

    def anonymous_bytes(self) -> int:
        """What cannot be evicted, shared memory included."""
        return self._memory("rss" if self.version == 1 else "anon") + self._memory("shmem")

    def cached_bytes(self) -> int:
        return self._memory("cache" if self.version == 1 else "file") - self._memory("shmem")

    def bytes_read(self) -> int:
        """From the disk, since the group was made."""
        if self.version == 1:
            return self._disk("blkio.throttle.io_service_bytes", "Read ")
        return self._disk("io.stat", "rbytes=")

    def reads(self) -> int:
        if self.version == 1:
            return self._disk("blkio.throttle.io_serviced", "Read ")
        return self._disk("io.stat", "rios=")

    def _member_lists(self) -> list[Path]:
        return [group / "cgroup.procs" for group in (self.memory_group, self.disk_group)]

    def _memory(self, name: str) -> int:
        figures = (self.memory_group / "memory.stat").read_text()
        return int(re.findall(rf"^{name} (\d+)", figures, re.M)[0])

    def _disk(self, file: str, label: str) -> int:
        figures = (self.disk_group / file).read_text()
        return sum(map(int, re.findall(rf"^{self.device} .*{label}(\d+)", figures, re.M)))


@contextmanager
def capped(directory: Path, memory_bytes: int) -> Iterator[Caps]:
    """Slows reads of the disk that holds `directory`. Members that are left over are let go."""
    device = _disk_of(directory)
    with ExitStack() as stack:
        try:
            make = _version_1 if _own_group("memory") else _version_2
            caps = make(stack, device)
            caps.limit_memory(memory_bytes)
        except OSError as error:
            raise CommandError(
                f"cannot cap memory and the disk, which takes root and writable cgroups: {error}"
            ) from error
        yield caps


def _disk_of(directory: Path) -> str:
    number = directory.stat().st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    if not device.exists():
        raise CommandError(
            f"cannot slow the disk: {directory} is on no single block device, as with tmpfs, "
            "overlayfs or Btrfs. Set TMPDIR to a directory on ext4 or XFS."
        )
    disk = device.parent if (device / "partition").exists() else device
    return (disk / "dev").read_text().strip()


def _own_group(controller: str) -> Path | None:
    """The caller's group under a version 1 controller, or with "" under version 2."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        for mount in map(str.split, Path("/proc/self/mountinfo").read_text().splitlines()):
            root, place, kind, flags = mount[3], mount[4], mount[-3], mount[-1].split(",")
            fits = (kind == "cgroup" and controller in flags) if controller else kind == "cgroup2"
            if fits and Path(group).is_relative_to(root):
                return place / Path(group).relative_to(root)
    return None


def _missing(controller: str) -> CommandError:
    return CommandError(f"cannot cap memory and the disk: this cgroup has no {controller}")


def _move_members(source: Path, target: Path) -> None:
    for pid in (source / "cgroup.procs").read_text().split():
        with suppress(ProcessLookupError):
            (target / "cgroup.procs").write_text(pid)


def _child(stack: ExitStack, parent: Path, heir: Path | None = None) -> Path:
    group = Path(mkdtemp(prefix="shuffled-", dir=parent))
    stack.callback(group.rmdir)
    stack.callback(_move_members, group, heir or parent)
    return group


def _version_1(stack: ExitStack, device: str) -> Caps:
    own_memory, own_disk = _own_group("memory"), _own_group("blkio")
    if not own_memory or not own_disk:
        raise _missing("blkio controller")
    memory, disk = _child(stack, own_memory), _child(stack, own_disk)
    (memory / "memory.swappiness").write_text("0")
    (disk / "blkio.throttle.read_iops_device").write_text(f"{device} {READS_PER_SECOND}")
    (disk / "blkio.throttle.read_bps_device").write_text(f"{device} {READ_BYTES_PER_SECOND}")
    return Caps(1, memory, disk, device)


def _version_2(stack: ExitStack, device: str) -> Caps:
    own = _own_group("")
    if not own or not {"memory", "io"} <= set((own / "cgroup.controllers").read_text().split()):
        raise _missing("memory and io controllers; try under `systemd-run --scope -p Delegate=yes`")
    uncapped = own
    handed_down = own / "cgroup.subtree_control"
    if needed := {"memory", "io"} - set(handed_down.read_text().split()):
        # A group that hands controllers down can have no members, so they wait in a child.
        uncapped = _child(stack, own)
        _move_members(own, uncapped)
        handed_down.write_text(" ".join(f"+{name}" for name in needed))
        stack.callback(handed_down.write_text, " ".join(f"-{name}" for name in needed))
    group = _child(stack, own, uncapped)
    # A kernel without swap has no such file.
    if (swap := group / "memory.swap.max").exists():
        swap.write_text("0")
    (group / "io.max").write_text(f"{device} riops={READS_PER_SECOND} rbps={READ_BYTES_PER_SECOND}")
    return Caps(2, group, group, device)
