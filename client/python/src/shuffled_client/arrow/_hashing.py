"""Hashes of keys that depend on their values alone, and not on the process or the physical type.

Maps that ran under different releases meet in one shuffle, so these hashes must never change.
"""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Hashes = npt.NDArray[np.uint64]

_NULL = np.uint64(0x6A09E667F3BCC908)
_STEP = np.uint64(0x9E3779B97F4A7C15)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_PRIME = 2**31 - 1
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def hash_rows(columns: Sequence[pa.Array], rows: int) -> Hashes:
    hashes: Hashes = np.zeros(rows, np.uint64)
    for column in columns:
        hashes = _mix(hashes * _STEP + _hash(column))
    return hashes


def is_hashable(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind) or _is_list(kind):
        return is_hashable(kind.value_type)
    if pa.types.is_struct(kind):
        return all(is_hashable(field.type) for field in kind)
    if isinstance(kind, pa.BaseExtensionType):
        return is_hashable(kind.storage_type)
    return not (pa.types.is_nested(kind) or pa.types.is_interval(kind))


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _mix(words: Hashes) -> Hashes:
    """SplitMix64's finalizer, in place."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def _hash(column: pa.Array) -> Hashes:
    if column.null_count == len(column):
        return np.full(len(column), _NULL)
    if isinstance(column, pa.ExtensionArray):
        return _hash(column.storage)
    if not column.null_count:
        return _hash_values(column)
    hashes = np.full(len(column), _NULL)
    is_valid = column.is_valid()
    hashes[is_valid.to_numpy(zero_copy_only=False)] = _hash_values(column.filter(is_valid))
    return hashes


def _hash_values(column: pa.Array) -> Hashes:
    kind = column.type
    words: Hashes
    if pa.types.is_dictionary(kind):
        if len(column.dictionary) > len(column):
            return _hash(column.dictionary_decode())
        words = _hash(column.dictionary)[column.indices.to_numpy()]
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        words = column.to_numpy(zero_copy_only=False).astype(np.uint64)
    elif pa.types.is_floating(kind):
        words = _hash_floats(column.to_numpy().astype(np.float64))
    elif pa.types.is_temporal(kind):
        words = _hash_times(column)
    elif pa.types.is_decimal(kind):
        words = _hash_decimals(column)
    elif pa.types.is_struct(kind):
        words = hash_rows(column.flatten(), len(column))
    elif _is_list(kind):
        counts = pc.list_value_length(column).to_numpy().astype(np.int64)
        words = _fold(_hash(column.flatten()), counts, _positions(counts))
    else:
        words = _hash_bytes(column.cast(pa.large_binary()))
    return words


def _hash_floats(values: npt.NDArray[np.float64]) -> Hashes:
    """Whole numbers, and so both zeros, hash as integers do. NaN hashes as null, as in pandas."""
    with np.errstate(invalid="ignore"):
        is_whole = (values == np.floor(values)) & (values >= -(2.0**63)) & (values < 2.0**64)
        magnitudes = np.abs(values).astype(np.uint64)
    integers = np.where(values < 0, -magnitudes, magnitudes)
    return np.where(is_whole, integers, np.where(np.isnan(values), _NULL, values.view(np.uint64)))


def _hash_times(column: pa.Array) -> Hashes:
    """In nanoseconds. They may wrap around, but equal times do so alike."""
    kind = column.type
    unit = 86400 * 10**9 if pa.types.is_date32(kind) else _NANOSECONDS[getattr(kind, "unit", "ms")]
    counts: Hashes = column.view(pa.int32() if kind.bit_width == 32 else pa.int64()).to_numpy()
    return counts.astype(np.uint64) * np.uint64(unit)


def _hash_decimals(column: pa.Array) -> Hashes:
    """Whole numbers hash as integers do, and others by their residue, which ignores the scale."""
    whole = column.cast(pa.decimal256(76, 0), safe=False)
    residues = _residues(column)
    low_words = np.ascontiguousarray(_limbs(whole)[:, :2]).view(np.uint64).ravel()
    return np.where(residues == _residues(whole), low_words, residues)


def _limbs(decimals: pa.Array) -> npt.NDArray[np.uint32]:
    width = decimals.type.byte_width
    count, start = len(decimals) * width // 4, decimals.offset * width
    return np.frombuffer(decimals.buffers()[1], "<u4", count, start).reshape(len(decimals), -1)


def _residues(decimals: pa.Array) -> Hashes:
    """The values modulo a prime, where dividing by ten is exact."""
    limbs = _limbs(decimals)
    residues: npt.NDArray[np.integer] = limbs[:, -1].astype(np.int32).astype(np.int64) % _PRIME
    for limb in reversed(range(limbs.shape[1] - 1)):
        residues = ((residues << 32) % _PRIME + limbs[:, limb]) % _PRIME
    scaled: Hashes = (residues * pow(10, -decimals.type.scale, _PRIME) % _PRIME).astype(np.uint64)
    return scaled


def _hash_bytes(column: pa.Array) -> Hashes:
    """Eight bytes at a time, over all values at once."""
    _, offset_buffer, data = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(column) + 1, column.offset * 8)
    padded = bytes(memoryview(data or b"")[offsets[0] : offsets[-1]]) + bytes(8)
    word_at: Hashes = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    lengths = np.diff(offsets)
    counts = (lengths + 7) >> 3
    positions = _positions(counts)
    words = word_at[np.repeat(offsets[:-1] - offsets[0], counts) + positions * 8]
    words &= _FIRST_BYTES[np.minimum(np.repeat(lengths, counts) - positions * 8, 8)]
    return _fold(words, counts, positions) + lengths.astype(np.uint64)


def _positions(counts: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
    """Numbers the items of consecutive runs, from 0 in each."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _fold(words: Hashes, counts: npt.NDArray[np.int64], positions: npt.NDArray[np.int64]) -> Hashes:
    """One hash for each run of words, which depends on their order."""
    totals = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(_mix(words + (positions + 1).astype(np.uint64) * _STEP), out=totals[1:])
    ends = np.cumsum(counts)
    sums: Hashes = totals[ends] - totals[ends - counts]
    return sums
