"""Rewrites a template so that MiniJinja never turns a boolean, a null, a list or an object into text by itself.

MiniJinja spells these as Python does (`True`, `None`, `['a']`), and has a hook only for what `{{ … }}` prints. Text is
also made by `~` and by some filters and methods, so the rewriting passes their values through the filter `SPELL`.
The rewritten template has the same lines, so an error still names the line that its author wrote.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

SPELL = "_spell"

# These filters convert the value before the `|` to text.
TEXT_FILTERS = frozenset(
    {"capitalize", "e", "escape", "format", "indent", "join", "lower", "replace", "safe", "string", "striptags"}
    | {"title", "trim", "upper", "urlencode", "wordwrap"}
)
# These filters, and the methods of the same names, convert their arguments to text.
_WITH_TEXT_ARGUMENTS = frozenset({"format", "join", "replace"})

# These filters never look up a key by name.
_WITHOUT_LOOKUPS = (TEXT_FILTERS - {"join"}) | {"default", "first", "float", "int", "items", "last", "length", "round"}
_WITHOUT_LOOKUPS |= {"list", "tojson", "truncate"}
_COMPARISONS = frozenset({"defined", "eq", "equalto", "ge", "gt", "le", "lt", "ne", "none", "undefined"})
_METHODS = frozenset([*dir(dict), *dir(list)])

_TAG_START = re.compile(
    r"(?P<skipped>\{#.*?#\}|\{%[-+]?\s*raw\s*[-+]?%\}.*?\{%[-+]?\s*endraw\s*[-+]?%\})"
    r"|\{\{[-+]?|\{%[-+]?\s*(?P<keyword>\w+)",
    re.DOTALL,
)
_TAG_END = re.compile(r"\s*[-+]?[%}]\}")
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<number>\d[\d_]*(?:\.\d[\d_]*)?(?:[eE][-+]?\d+)?\w*)
      | (?P<filter>\|\s*\w+)
      | (?P<attribute>\.\s*\w+)
      | (?P<test>is\s+(?:not\s+)?\w+)
      | (?P<name>\w+)
      | (?P<open>[(\[{])
      | (?P<close>[)\]}])
      | (?P<operator>\*\*|//|[=!<>]=|\S)
    )""",
    re.DOTALL | re.VERBOSE,
)
_TIGHTER_THAN_TILDE = ("*", "/", "//", "%", "**")
_NO_ARGUMENT_OF_A_TEST = ("and", "or", "else", "is")


@dataclass
class _Token:
    """One word, literal or operator in a template tag, or a pair of brackets with the tokens `inside` them."""

    kind: str
    text: str
    start: int
    end: int
    inside: list["_Token"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The name of a filter or an attribute, or a string without its quotes."""
        return self.text.strip("|.'\"").strip()


_Insertion = tuple[int, str]  # a position in the template, and the text to put there


class Rewriting(NamedTuple):
    """The insertions to make in one template. It holds none of the template's text, so erasure need not clear it."""

    insertions: list[_Insertion]
    may_look_up_a_method: bool  # if False, the slow wrapping by `without_attributes` can be skipped

    def applied_to(self, template: str) -> str:
        pieces: list[str] = []
        position = 0
        for place, text in self.insertions:
            pieces += template[position:place], text
            position = place
        return "".join(pieces) + template[position:]


def plan_rewriting(template: str) -> Rewriting:
    """Work out where `SPELL` must be inserted. Call `check_syntax` on the template first."""
    insertions: list[_Insertion] = []
    position, may_look_up_a_method = 0, False
    while tag := _TAG_START.search(template, position):
        position = tag.end()
        if not tag["skipped"]:
            tokens, position = _read_tokens(template, position)
            if tag["keyword"] == "filter":  # in a `filter` block, the first filter has no `|`
                tokens[0].kind = "filter"
            insertions += _insertions(tokens)
            may_look_up_a_method |= _may_look_up_a_method(tokens, is_loop=tag["keyword"] == "for")
    return Rewriting(sorted(insertions, key=lambda insertion: insertion[0]), may_look_up_a_method)


def _read_tokens(template: str, position: int, in_brackets: bool = False) -> tuple[list[_Token], int]:
    """Return the tokens up to the closing bracket or the end of the tag, and the position after them."""
    tokens = []
    while (in_brackets or not _TAG_END.match(template, position)) and (found := _TOKEN.match(template, position)):
        kind, position = str(found.lastgroup), found.end()
        if kind == "close":
            break
        inside: list[_Token] = []
        if kind == "open":
            inside, position = _read_tokens(template, position, in_brackets=True)
        tokens.append(_Token(kind, found[kind], found.start(kind), position, inside))
    return tokens, position


def _may_look_up_a_method(tokens: list[_Token], is_loop: bool = False) -> bool:
    """Return False only if every key that the tokens look up is a literal, and no key is a Python method's name."""
    # The operator `in` looks up its left side as a key. The first `in` of a `for` tag is not that operator.
    if sum(token.text.split()[-1] == "in" for token in tokens) > is_loop:
        return True
    return any(
        (token.kind == "attribute" and token.name in _METHODS)
        or (token.kind == "filter" and token.name not in _WITHOUT_LOOKUPS and not _selects_by_key(token, following))
        or (token.text == "[" and any(inner.kind != "number" for inner in token.inside))
        or _may_look_up_a_method(token.inside)
        for token, following in zip_longest(tokens, tokens[1:])
    )


def _selects_by_key(call: _Token, brackets: _Token | None) -> bool:
    """Return whether a filter is like `selectattr("key", "eq", …)`, with a literal key that is not a method's name."""
    if call.name not in ("selectattr", "rejectattr") or not brackets or brackets.text != "(":
        return False
    literals = [
        argument[0].text[1:-1] if len(argument) == 1 and argument[0].kind == "string" else ""
        for argument in _arguments(brackets)[:2]
    ]
    key, *test = literals or [""]
    return all(part.isidentifier() and part not in _METHODS for part in key.split(".")) and _COMPARISONS.issuperset(
        test
    )


def _insertions(tokens: list[_Token]) -> Iterator[_Insertion]:
    for index, token in enumerate(tokens):
        yield from _insertions(token.inside)
        if token.kind in ("filter", "attribute"):
            has_arguments = index + 1 < len(tokens) and tokens[index + 1].text == "("
            yield from _for_call(token, tokens[:index], _arguments(tokens[index + 1]) if has_arguments else [])
    for first, last in _operands(tokens):
        if any(neighbour.text == "~" for neighbour in (*tokens[max(first - 1, 0) : first], *tokens[last : last + 1])):
            yield from _spelled(tokens[first:last])


def _for_call(call: _Token, before: list[_Token], arguments: list[list[_Token]]) -> Iterator[_Insertion]:
    name = call.name
    if call.kind == "filter" and name == "map" and arguments and not _is_keyword(arguments[0]):
        # `map` applies the filter that its first argument names to each item.
        applied, *arguments = arguments
        if len(applied) > 1 or applied[0].kind != "string":
            yield applied[0].start, "("
            yield applied[-1].end, f")|{SPELL}_refuse_text_filter"
        elif (name := applied[0].name) in TEXT_FILTERS:
            yield call.start, f"|map('{SPELL}', {name == 'urlencode'})"
    elif call.kind == "filter" and name in TEXT_FILTERS and before and not _ends_as_text(before):
        yield call.start, f"|{SPELL}(true)" if name == "urlencode" else f"|{SPELL}"
    if name in _WITH_TEXT_ARGUMENTS:
        for argument in arguments:
            prefix = 2 if _is_keyword(argument) else argument[0].text in ("*", "**")
            yield from _spelled(argument[prefix:])


def _spelled(expression: list[_Token]) -> Iterator[_Insertion]:
    is_literal = len(expression) == 1 and expression[0].kind in ("string", "number")
    is_one_chain = all(token.kind not in ("name", "operator") for token in expression[1:])
    if not (is_literal or (is_one_chain and _ends_as_text(expression))):
        yield expression[0].start, "("
        yield expression[-1].end, f")|{SPELL}"


def _ends_as_text(tokens: list[_Token]) -> bool:
    """Return whether the tokens end with a filter that returns a string, in which case `SPELL` is not needed."""
    last = tokens[-2] if len(tokens) > 1 and tokens[-1].text == "(" else tokens[-1]
    return last.kind == "filter" and (last.name in TEXT_FILTERS or last.name == "tojson")


def _arguments(brackets: _Token) -> list[list[_Token]]:
    arguments: list[list[_Token]] = [[]]
    for token in brackets.inside:
        if token.text == ",":
            arguments.append([])
        else:
            arguments[-1].append(token)
    return [argument for argument in arguments if argument]


def _is_keyword(argument: list[_Token]) -> bool:
    return len(argument) > 1 and argument[1].text == "="


def _operands(tokens: list[_Token]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each expression that binds more tightly than `~`, such as `-a.b[0] | abs * 2`."""
    first, needs_value = 0, True
    for index, token in enumerate(tokens):
        if needs_value:
            belongs = token.text == "-" or (token.kind != "operator" and token.text not in ("not", "in"))
            needs_value = token.text == "-"
        elif tokens[index - 1].kind == "test" and (token.kind != "operator" or token.text == "-"):
            belongs = token.text not in _NO_ARGUMENT_OF_A_TEST  # as the 3 in `is divisibleby 3`
            needs_value = token.text == "-"
        else:
            needs_value = token.text in _TIGHTER_THAN_TILDE
            belongs = needs_value or token.kind in ("filter", "attribute", "test", "open", "string")
        if not belongs:
            if first < index:
                yield first, index
            first, needs_value = index + 1, True
    if first < len(tokens):
        yield first, len(tokens)
