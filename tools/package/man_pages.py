"""Manual pages, made from the programs' own help."""

import re
from collections.abc import Iterator
from pathlib import Path

from tools.cluster import BIN, run

PAGES = {
    "shuffled": (8, "the shuffle daemon of this node"),
    "shuffle-ctl": (1, "talk to this node's shuffle daemon"),
}


def escaped(text: str) -> str:
    return re.sub(r"(?m)^(?=[.'])", r"\\&", text.replace("\\", r"\e").replace("-", r"\-"))


def sections(program: str, *command: str) -> Iterator[str]:
    printed = run([BIN / program, *command, "--help"]).decode().replace(str(BIN / program), program)
    text = re.sub(r"\n{3,}", "\n\n", printed.strip())
    yield f'.SH "{" ".join(command).upper() or "SYNOPSIS"}"\n.nf\n{escaped(text)}\n.fi\n'
    for name in re.findall(r"(?m)^  ([a-z]+) ", text.partition("SUBCOMMANDS:")[2]):
        yield from sections(program, *command, name)


def add_man_pages(directory: Path, version: str) -> None:
    for program, (section, summary) in PAGES.items():
        page = directory / f"man{section}" / f"{program}.{section}"
        page.parent.mkdir(parents=True)
        head = f'.TH {program.upper()} {section} "" "shuffled {version}"\n'
        name = f".SH NAME\n{escaped(f'{program} - {summary}')}\n"
        more = '.SH "SEE ALSO"\nThe manual is in share/doc, beside this page\'s directory.\n'
        page.write_text(head + name + "".join(sections(program)) + more)
