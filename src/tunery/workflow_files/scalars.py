"""What an unquoted word stands for."""

import re
from collections.abc import Iterable

from tunery.specs.errors import InputError
from tunery.workflow_files.renderer import TypedFloat, TypedInt

NULLS = ("", "~", "null", "Null", "NULL")
TRUTHS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_OLD_TRUTHS = {
    spelling: value
    for word, value in {"yes": 1, "on": 1, "no": 0, "off": 0}.items()
    for spelling in (word, word.title(), word.upper())
}
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_YAML_NUMBER = re.compile(r"[-+]?([0-9][0-9_]*(\.[0-9_]*([eE][-+][0-9]+)?)?|\.[0-9]+)")


def parse_values(set_words: Iterable[str] = (), set_string_words: Iterable[str] = ()) -> dict[str, object]:
    """The values of --set, each a whole number, a fraction or else text, and those of --set-string."""
    values: dict[str, object] = {}
    for flag, words in (("--set", set_words), ("--set-string", set_string_words)):
        for word in words:
            name, equals, text = word.partition("=")
            if not equals or not name.strip():
                raise InputError(f"{flag} needs name=value, such as epochs=3, but got '{word}'.")
            values[name.strip()] = _number_or_text(text) if flag == "--set" else text
    return values


def template_value(word: str) -> object:
    """Of `default-values`. It counts as it does in OSMO, but prints as it was typed."""
    if word in NULLS or word in TRUTHS:
        return TRUTHS.get(word)
    if word in _OLD_TRUTHS:
        return _printed_as(word, TypedInt(_OLD_TRUTHS[word]))
    return _number_or_text(word) if _YAML_NUMBER.fullmatch(word) else word


def setting(word: str) -> object:
    """Of an action's spec, which turns text into a number where it wants one."""
    if word in NULLS or word in TRUTHS:
        return TRUTHS.get(word)
    if len(word) > 40 or not (parts := _JSON_NUMBER.fullmatch(word)):
        return word
    number = float(word) if parts[2] or parts[3] else int(word)
    return number if parts[3] or str(number) == word else word


def _number_or_text(text: str) -> object:
    for plain, typed in ((int, TypedInt), (float, TypedFloat)):
        try:
            number = plain(text)
        except ValueError:
            continue
        return number if str(number) == text else _printed_as(text, typed(number))
    return text


def _printed_as(text: str, number: TypedInt | TypedFloat) -> object:
    number.text = text
    return number
