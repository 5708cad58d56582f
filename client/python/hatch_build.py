"""Puts the description of the daemon's API into the package, so that no generated code is kept."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# In the order of their imports.
FILES = [f"shuffled/v1/{name}.proto" for name in ("types", "shuffle", "lease", "node")]


class DescribeApi(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        protos = Path(self.root).parent.parent / "proto"
        target = Path(self.root, "src", "shuffled_client", "api.binpb")
        # A source distribution has the description, and no .proto files.
        if target.exists() and not (protos / FILES[0]).exists():
            return
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=."]
        subprocess.run([*protoc, f"--descriptor_set_out={target}", *FILES], cwd=protos, check=True)
