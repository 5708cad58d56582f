"""What all rows of a frame share: its labels and types, with their categories.

A block holds only a categorical's codes, and its map's layout says what they stand for.
"""

import hashlib
import pickle
from typing import Any

import pandas as pd


def layout_of(frame: pd.DataFrame) -> pd.DataFrame:
    return rows_of(frame, [])


def rows_of(frame: pd.DataFrame, positions: Any) -> pd.DataFrame:
    """A MultiIndex would otherwise bring the labels of all rows along."""
    rows = frame.take(positions)
    if isinstance(rows.index, pd.MultiIndex):
        rows.index = rows.index.remove_unused_levels()
    return rows


def name_of(layout: pd.DataFrame) -> bytes:
    """Layouts with one name are the same. Equal ones nearly always have one name."""
    parts = layout.columns, list(layout.index.names), types_of(layout)
    return hashlib.sha256(pickle.dumps(parts, 5)).digest()[:16]


def are_same(layout: pd.DataFrame, other: pd.DataFrame) -> bool:
    def is_same_type(one: Any, another: Any) -> bool:
        # Unordered categories are equal in any order, but their codes are not.
        return bool(one == another) and (
            not _is_categorical(one) or one.categories.identical(another.categories)
        )

    return (
        layout.columns.identical(other.columns)
        and layout.index.names == other.index.names
        and all(map(is_same_type, types_of(layout), types_of(other)))
    )


def types_of(frame: pd.DataFrame) -> list[Any]:
    """With the index last."""
    return [*frame.dtypes, *(level.dtype for level in _levels_of(frame.index))]


def categorical_places(frame: pd.DataFrame) -> list[int]:
    return [place for place, dtype in enumerate(types_of(frame)) if _is_categorical(dtype)]


def with_codes(frame: pd.DataFrame) -> pd.DataFrame:
    return _converted(frame, categorical_places(frame), lambda values, _: values.codes)


def with_categories(frame: pd.DataFrame, layout: pd.DataFrame) -> pd.DataFrame:
    types = types_of(layout)
    return _converted(
        frame,
        categorical_places(layout),
        lambda codes, place: pd.Categorical.from_codes(codes, dtype=types[place]),
    )


def with_all_categories(
    frames: list[pd.DataFrame], layouts: list[pd.DataFrame]
) -> list[pd.DataFrame]:
    """Gives each categorical the categories that its column has in any of the layouts."""
    found: dict[Any, list[pd.CategoricalDtype]] = {}
    for layout in layouts:
        for label, dtype in _categoricals(layout).values():
            if len(dtype.categories):
                found.setdefault(label, []).append(dtype)
    united = {
        label: first.categories.append([other.categories for other in others]).unique()
        if others
        else first.categories
        for label, (first, *others) in found.items()
        if all(_can_unite(first, other) for other in others)
    }

    def widened(frame: pd.DataFrame) -> pd.DataFrame:
        wanted = {
            place: united[label]
            for place, (label, dtype) in _categoricals(frame).items()
            if label in united and not dtype.categories.identical(united[label])
        }
        return _converted(frame, list(wanted), lambda values, at: values.set_categories(wanted[at]))

    return list(map(widened, frames))


def _can_unite(one: pd.CategoricalDtype, other: pd.CategoricalDtype) -> bool:
    if one.ordered or other.ordered:
        return bool(one == other)
    return bool(one.categories.dtype == other.categories.dtype)


def _categoricals(frame: pd.DataFrame) -> dict[int, tuple[Any, Any]]:
    """By place: a label that means the same column or level in another frame, and the type."""
    names = [*frame.columns, *frame.index.names]
    return {
        place: ((place < frame.shape[1], names[place]), dtype)
        for place, dtype in enumerate(types_of(frame))
        if _is_categorical(dtype)
    }


def _converted(frame: pd.DataFrame, places: list[int], convert: Any) -> pd.DataFrame:
    if not places:
        return frame
    frame, width = frame.copy(deep=False), frame.shape[1]
    for place in places:
        if place < width:
            frame.isetitem(place, convert(frame.iloc[:, place].values, place))
            continue
        level = _levels_of(frame.index)[place - width]
        level = pd.Index(convert(level.values, place), name=level.name)
        is_multiple = isinstance(frame.index, pd.MultiIndex)
        frame.index = _with_level(frame.index, place - width, level) if is_multiple else level
    return frame


def _with_level(index: pd.MultiIndex, number: int, level: pd.Index) -> pd.MultiIndex:
    levels = [level if place == number else old for place, old in enumerate(index.levels)]
    return pd.MultiIndex(levels, index.codes, names=index.names, verify_integrity=False)


def _levels_of(index: pd.Index) -> list[pd.Index]:
    return list(index.levels) if isinstance(index, pd.MultiIndex) else [index]


def _is_categorical(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype)
