"""Set RAY_ON_SPARK_START_HOOK=shuffled_ray.StartHook on the driver."""

import os

from ray.util.spark.start_hook_base import RayOnSparkStartHook

import shuffled_client

_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "TP_SOCKET_IFNAME")


class StartHook(RayOnSparkStartHook):
    """Asks the driver's daemon. Ray applies the answers to every node."""

    # Ray passes `is_global` to its own hooks only.
    def __init__(self, is_global: bool = False) -> None:
        super().__init__(is_global)
        with shuffled_client.connect() as client:
            self._node = client.status()

    def get_default_temp_root_dir(self) -> str:
        if self._node.scratch_directory:
            return self._node.scratch_directory
        # A daemon's data directories are closed to all but its own user.
        for directory in self._node.data_directories:
            if os.access(directory, os.W_OK):
                return os.path.join(directory, "scratch")
        return str(super().get_default_temp_root_dir())

    def custom_environment_variables(self) -> dict[str, str]:
        """What the driver's own environment sets comes first."""
        chosen = {name: os.environ.get(name, self._node.interface) for name in _INTERFACE_VARIABLES}
        return {name: interface for name, interface in chosen.items() if interface}
