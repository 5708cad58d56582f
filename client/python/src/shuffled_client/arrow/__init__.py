"""Shuffles Arrow tables by key. It needs the extra `shuffled-client[arrow]`."""

from shuffled_client.arrow.partitioners import (
    HashPartitioner,
    Partitioner,
    RangePartitioner,
)
from shuffled_client.arrow.tables import TableOutput, publish, read

__all__ = ["HashPartitioner", "Partitioner", "RangePartitioner", "TableOutput", "publish", "read"]
