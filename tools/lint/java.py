"""The commands of the Java linters."""

from pathlib import Path

from tools.cache import TOOLCHAIN, cached, digest, maven

HERE = Path(__file__).parent
# google-java-format parses with the compiler's own classes.
COMPILER_PACKAGES = ["api", "code", "comp", "file", "main", "parser", "tree", "util"]


def _java(*words: str) -> list[str]:
    pom = HERE / "pom.xml"
    jars = cached(
        f"java-linters-{digest(pom.read_bytes())}",
        lambda to: maven("--file", pom, "dependency:copy-dependencies", f"-DoutputDirectory={to}"),
    )
    return [str(TOOLCHAIN / "bin" / "java"), "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*", *words]


def formatter(*words: str) -> list[str]:
    exports = [
        f"--add-exports=jdk.compiler/com.sun.tools.javac.{package}=ALL-UNNAMED"
        for package in COMPILER_PACKAGES
    ]
    return _java(*exports, "com.google.googlejavaformat.java.Main", *words)


def checkstyle(*sources: str) -> list[str]:
    rules = str(HERE / "checkstyle.xml")
    return _java("com.puppycrawl.tools.checkstyle.Main", "-c", rules, *sources)
