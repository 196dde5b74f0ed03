"""Wraps a payload's lists and objects for MiniJinja, and decides which text a value becomes in a body."""

import math
from collections.abc import Callable, ItemsView, KeysView, ValuesView
from functools import partial
from typing import Any

from .exact_numbers import ExactNumbers


class _Method:
    """Lets a template call a method, as in `payload.items()`, while `payload.items` stays a missing key.

    When a key is missing, MiniJinja immediately tries the Python attribute of the same name. So the container records
    the missing key, and this descriptor refuses the attribute lookup that follows.
    """

    def __init__(self, name: str, method: Callable[..., Any]) -> None:
        self._name, self._method = name, method

    def __get__(self, container: "_Container", owner: type) -> Callable[..., Any]:
        if container._missing_key == self._name:
            container._missing_key = None
            raise AttributeError(self._name)
        return partial(self._call, container)

    def _call(self, container: "_Container", /, *arguments: Any, **options: Any) -> Any:
        return without_attributes(self._method(container, *arguments, **options))


class _Container:
    """The base of wrapped lists and objects. It wraps an item only when the item is read, which saves time."""

    _missing_key: Any = None
    _read: Callable[[Any, Any], Any]

    def __init_subclass__(cls) -> None:
        builtin: Any = dict if issubclass(cls, dict) else list
        cls._read = builtin.__getitem__
        for name in dir(builtin):
            if not name.startswith("_"):
                setattr(cls, name, _Method(name, getattr(builtin, name)))

    def __getitem__(self: Any, key: Any) -> Any:
        try:
            item = self._read(key)
        except (LookupError, TypeError):
            self._missing_key = key
            raise
        if wrapper := _WRAPPERS.get(type(item)):
            item = self[key] = wrapper(item)
        return item


class _Object(_Container, dict[Any, Any]):
    pass


class _List(_Container, list[Any]):
    pass


_WRAPPERS: dict[type, Callable[[Any], Any]] = {
    dict: _Object,
    list: _List,
    tuple: lambda pair: tuple(map(without_attributes, pair)),  # from `items()`
}


def without_attributes(value: Any) -> Any:
    """Wrap a value so that a template never gets a Python method, such as `items`, in place of a missing key."""
    if wrapper := _WRAPPERS.get(type(value)):
        return wrapper(value)
    return _List(value) if isinstance(value, KeysView | ValuesView | ItemsView) else value


class _Spelled(_Container):
    """A list or an object that is about to become text. It prints as JSON, and its items pass through `spell`."""

    _numbers: ExactNumbers
    _keep_null: bool

    def __getitem__(self, key: Any) -> Any:
        return spell(self._numbers, super().__getitem__(key), self._keep_null)

    def __repr__(self) -> str:
        return self._numbers.to_json(self)


class _SpelledObject(_Spelled, dict[Any, Any]):
    pass


class _SpelledList(_Spelled, list[Any]):
    pass


def spell(numbers: ExactNumbers, value: Any, keep_null: bool = False) -> Any:
    """Return a stand-in for `value` that MiniJinja prints as `true`, `false`, JSON, or nothing at all for a null.

    MiniJinja passes both a null and a missing value as None. `keep_null` keeps None for `urlencode`, which omits it.
    """
    if isinstance(value, str) or type(value) is int:
        return value
    if value is None:
        return None if keep_null else ""
    if type(value) is bool:
        return "true" if value else "false"
    if isinstance(value, (dict, list, tuple)):
        spelled: _Spelled
        if isinstance(value, dict):
            spelled = _SpelledObject({spell(numbers, key): item for key, item in dict.items(value)})
        else:
            spelled = _SpelledList(value)
        spelled._numbers, spelled._keep_null = numbers, keep_null
        return spelled
    if type(value) is float and not math.isfinite(value):
        raise OverflowError
    return value


def printed(numbers: ExactNumbers, value: Any) -> Any:
    """Return the text that `{{ value }}` writes, or `NotImplemented` to let MiniJinja write the value itself."""
    if isinstance(value, str):
        return NotImplemented
    if type(value) is int:
        return numbers.printed(value)
    spelled = spell(numbers, value)
    return numbers.printed(value) if spelled is value else str(spelled)
