"""The daemon's messages and methods.

They are built from descriptors, in a pool of their own. Generated modules would be tied to a range
of protobuf's versions, and would clash with a program's own copies.
"""

from dataclasses import dataclass
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any

_pool: Any = descriptor_pool.DescriptorPool()
_files = resources.files("shuffled_client").joinpath("api.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_files).file:
    _pool.Add(_file)


@dataclass(frozen=True)
class Method:
    path: bytes
    request: Any
    response: Any


def _method(service: str, name: str) -> Method:
    found = _pool.FindServiceByName(f"shuffled.v1.{service}").methods_by_name[name]
    return Method(
        f"/shuffled.v1.{service}/{name}".encode(),
        message_factory.GetMessageClass(found.input_type),
        message_factory.GetMessageClass(found.output_type),
    )


Error: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("shuffled.v1.Error"))

PUBLISH = _method("ShuffleService", "Publish")
FETCH = _method("ShuffleService", "Fetch")
REMOVE = _method("ShuffleService", "Remove")
ATTACH_APP = _method("ShuffleService", "AttachApp")
RENEW_APP = _method("ShuffleService", "RenewApp")
LIST_APPS = _method("ShuffleService", "ListApps")
OPEN_WINDOW = _method("ShuffleService", "OpenWindow")
GET_STATUS = _method("NodeService", "GetStatus")
LIST_PEERS = _method("NodeService", "ListPeers")
ACQUIRE = _method("LeaseService", "Acquire")
RELEASE = _method("LeaseService", "Release")
RENEW_LEASE = _method("LeaseService", "RenewLease")
LIST_LEASES = _method("LeaseService", "ListLeases")
