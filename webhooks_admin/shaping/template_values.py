"""A payload's lists and objects as a template sees them, and the text that a value becomes in a body."""

import math
from collections.abc import Callable, ItemsView, KeysView, ValuesView
from functools import partial
from typing import Any

from .exact_numbers import ExactNumbers


class _Method:
    """A method that a template can call, as in `payload.items()`, but does not get in place of a missing key.

    When a key is missing, the engine at once asks for the attribute of that name. So the container notes the key that
    it lacked, and this refuses that one request.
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
    """What lists and objects share. Their items are wrapped when they are read, so those that are not cost nothing."""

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
    """The same value, in which `items`, `count` or any other name is either a key or missing, at every depth."""
    if wrapper := _WRAPPERS.get(type(value)):
        return wrapper(value)
    return _List(value) if isinstance(value, KeysView | ValuesView | ItemsView) else value


class _Spelled(_Container):
    """A list or an object on its way into text. It reads as JSON, and each item as `spell` gives it."""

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
    """What to give the engine in place of `value`, so that it writes `true`, `false`, JSON, or nothing for a null.

    The engine hands over a null and a missing value alike. `keep_null` is for `urlencode`, which leaves out both.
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
    """The engine's finalizer: what `{{ value }}` writes, or `NotImplemented` where the engine's own text is right."""
    if isinstance(value, str):
        return NotImplemented
    if type(value) is int:
        return numbers.printed(value)
    spelled = spell(numbers, value)
    return numbers.printed(value) if spelled is value else str(spelled)
