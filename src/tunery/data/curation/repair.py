"""Undoes wrong decodings, and removes control characters. Quotes, widths and entities stay as they are."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, partial

_CONTROLS = r"\0-\x08\x0b\r-\x1f\x7f"
_ASCII_CONTROLS = bytes([*range(9), 11, *range(13, 32), 127])
_LIGATURES = r"\u0132\u0133\u01c4-\u01cc\u01f1-\u01f3\ufb00-\ufb06"
_ALWAYS = rf"\x80-\x9f\xc2\xc3\u2028\u2029\u206a-\u206f\ufeff\ufff9-\ufffc{_LIGATURES}"
_ONE_BYTE = r"\x80-\u04ff\u2010-\u25ff\ufffd"  # what the single-byte encodings of Europe can give
# ftfy takes far longer over a clean line than this does. A misread character always becomes several.
_SUSPECT = re.compile(
    rf"[{_CONTROLS}{_ALWAYS}{_ONE_BYTE}](?:(?<=[{_CONTROLS}{_ALWAYS}])|[{_ONE_BYTE}]|(?<=[\xc5\xce\xd0]) )"
)


def repaired(text: str) -> str:
    if text.isascii() and len(text.encode().translate(None, _ASCII_CONTROLS)) == len(text):
        return text
    if _SUSPECT.search(text):
        fix = _fixer()
        # Word and PowerPoint break a line with a vertical tab. Removing a separator would join two words.
        lines = re.split(r"\r\n|[\n\x0b\x1c-\x1e]", text.replace("\x1f", " "))
        text = "\n".join(fix(line) if _SUSPECT.search(line) else line for line in lines)
    return unicodedata.normalize("NFC", text)


@cache
def _fixer() -> Callable[[str], str]:
    import ftfy

    gentle = ftfy.TextFixerConfig(
        unescape_html=False, fix_character_width=False, uncurl_quotes=False, explain=False
    )
    return partial(ftfy.fix_text, config=gentle)
