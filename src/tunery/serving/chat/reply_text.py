"""A reply's text as its tokens come. What has been given out is never taken back."""

from collections.abc import Sequence

from tokenizers import Tokenizer

from tunery.tasks.chat.tool_calls import overlap


class ReplyText:
    """The pieces add up to the whole reply, stripped as `predict` strips it.

    A text that goes on `after` some tokens is not stripped.
    """

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str], after: Sequence[int] = ()) -> None:
        self._tokenizer, self._stops = tokenizer, stops
        self._before = list(after)  # A token's text depends on the one before it.
        self._undecoded: list[int] = []
        self._held, self._has_begun, self._strips = "", bool(after), not after
        self.has_stopped = False

    def add(self, token: int) -> str:
        self._undecoded.append(token)
        if (text := self._new_text()).endswith("\ufffd"):  # It may be the start of a character.
            return ""
        if text:
            self._before, self._undecoded = self._undecoded, []
        return self._given_out(text, is_last=False)

    def finish(self) -> str:
        return "" if self.has_stopped else self._given_out(self._new_text(), is_last=True)

    def _new_text(self) -> str:
        known, whole = (
            self._tokenizer.decode(ids, skip_special_tokens=False)
            for ids in (self._before, self._before + self._undecoded)
        )
        return str(whole[len(known) :])

    def _given_out(self, text: str, is_last: bool) -> str:
        held = self._held + text if self._has_begun else (self._held + text).lstrip()
        if found := [place for stop in self._stops if (place := held.find(stop)) >= 0]:
            self.has_stopped, end = True, min(found)
        else:
            end = len(held) - (
                0 if is_last else max((overlap(held, stop) for stop in self._stops), default=0)
            )
        certain = held[:end].rstrip() if self._strips else held[:end]
        self._held, self._has_begun = held[len(certain) :], self._has_begun or bool(certain)
        return certain
