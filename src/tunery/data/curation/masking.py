"""Finds personal data and secrets. A number must pass its checksum, or follow words that say what it is.

Every repeat in a pattern is bounded or cannot backtrack, so no text takes more than linear time.
"""

import ipaddress
import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from tunery.specs.curation import Secret


class Finding(NamedTuple):
    start: int
    end: int
    kind: Secret

    @property
    def placeholder(self) -> str:
        return f"[{self.kind.upper()}]"


Spans = Iterator[tuple[int, int]]

# Chinese has no spaces, so only Latin, Greek and Cyrillic letters can belong to an address.
_LETTERS = r"A-Za-z\xc0-\u04ff"
_LOCAL_PART = re.compile(rf"[{_LETTERS}0-9_][{_LETTERS}0-9_.%+'-]{{0,63}}\Z")
_DOMAIN = re.compile(
    rf"@(?:[{_LETTERS}0-9-]{{1,63}}+\.){{1,8}}(?!(?:png|jpe?g|gif|svg|webp)\b)[{_LETTERS}]{{2,24}}"
)
# A product of matrices, as in q@k.transpose(0, 1); and the address of a repository.
_NO_EMAIL = re.compile(r"\w{1,64}@\w{1,63}\.(?:[a-z]{5,24}\(|[a-z]{1,4}\(\))|git@[\w.-]{1,200}+:\w", re.ASCII)

_TYPESET = {"\xa0": " ", "\u2009": " ", "\u202f": " ", "\u2010": "-", "\u2011": "-", "\u2012": "-"}
_NUMBER = re.compile(r"[0-9](?:[ ().\-/]{0,3}+[0-9]){3,}+")
_ALONE, _ENDS = r"(?<![A-Za-z0-9_])(?<![0-9][.,/-])", r"(?![A-Za-z0-9_]|[.,/-][0-9])"
# A number of a telling shape may stand in a list, with only a comma or a slash before the next.
_LISTED, _LIST_ENDS = r"(?<![A-Za-z0-9_])(?<![0-9][.-])", r"(?![A-Za-z0-9_]|[.-][0-9])"
_CARD = re.compile(
    rf"{_LISTED}(?=[2-6])"
    rf"(?:\d{{13,19}}|\d{{4}}([ -])(?:\d{{4}}\1\d{{4}}\1\d{{4}}|\d{{6}}\1\d{{4,5}})){_LIST_ENDS}",
    re.ASCII,
)
_CARD_ISSUERS = re.compile(
    r"4\d{12}(\d{3}){0,2}|(5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12,14}|(35|6\d)\d{14,17}"
)
_IBAN = re.compile(r"(?<![A-Za-z0-9])[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}")
_SOCIAL_SECURITY = re.compile(
    rf"{_LISTED}(?!000|666|9)\d{{3}}-(?!00)\d\d-(?!0000)\d{{4}}{_LIST_ENDS}", re.ASCII
)
_CALLED = r"\.?(?: (?:number|no\.?|is|me|us|at|on)){0,3}[ :#]{1,4}"
_FIELD = rf"(?:{_CALLED}|(?:_?(?:number|no))?[\"']? ?[:=] ?[\"']?)"
_ROUTING = re.compile(rf"(?i)(?<![a-z])(?:routing|aba|rtn){_FIELD}(?P<secret>\d{{9}}){_ENDS}", re.ASCII)
_ACCOUNT = re.compile(
    rf"(?i)(?<![a-z])(?:account|acct|a/c){_FIELD}"
    rf"(?P<secret>\d{{8,17}}|\d{{3,6}}(?:-\d{{3,8}}){{2,3}}){_ENDS}",
    re.ASCII,
)
_PHONE = re.compile(
    r"(?<![A-Za-z0-9_)+])\+[1-9](?:[ .-]?(?:\(\d{1,4}\)|\d)){7,14}(?![0-9])"
    rf"|{_LISTED}(?:1[ .-])?(?:\([2-9]\d\d\)[ -]?\d{{3}}[ .-]|[2-9]\d\d([.-])\d{{3}}\1)\d{{4}}{_LIST_ENDS}"
    rf"|{_ALONE}(?<![0-9] )[2-9]\d\d [2-9]\d\d[ -]\d{{4}}(?! [0-9]){_ENDS}"
    rf"|{_ALONE}(?<![0-9] )(?:0[1-9]([ .-])\d\d(?:\2\d\d){{3}}"
    rf"|(?:\(0[1-9]\d{{0,3}}\)|0[1-9]\d{{0,3}})[ -]\d{{3,4}}[ -]?\d{{3,4}}){_ENDS}",
    re.ASCII,
)
_NAMED_PHONE = re.compile(
    rf"(?i)(?:(?<![a-z])(?:tel|telephone|phone|mobile|fax|whatsapp){_FIELD}|\b(?:cell|call|text){_CALLED}"
    r"|(?:电话|手机号?)[是:： ]{0,2})"
    rf"(?P<secret>(?!\d{{4}}-\d\d-\d\d|\d{{4}}-\d{{4}}\b)\d(?:[ -]?\d){{6,13}}){_ENDS}",
    re.ASCII,
)
_IPV4 = re.compile(r"(?<![A-Za-z0-9_])(?<![0-9]\.)\d{1,3}(?:\.\d{1,3}){3}(?![A-Za-z0-9_]|\.[0-9])", re.ASCII)
_VERSION = re.compile(
    r"(?i)(?:version|release|build|section|clause|ver\.?|v\.|\bEC|==|§|(?:Chrome|Edge?|OPR)/)[ :=\"']{0,3}\Z"
)
_HEADING = re.compile(r"(?:^|(?<=# ))(?:(?:[1-9]|[12]\d)\.){3}(?:[1-9]|[12]\d)\.? [A-Z][a-z]", re.MULTILINE)
_TWO_COLONS = re.compile(r":[0-9A-Fa-f]{0,4}:[0-9A-Fa-f:.]*+")
_HEX_BEFORE = re.compile(r"(?<![\w:])[0-9A-Fa-f]{1,4}\Z", re.ASCII)
_HEX_AFTER_NAME = re.compile(r"[0-9A-Fa-f]{4}(?=:)")

# Each is tried only on a text that has its first letters, which is far quicker to find out.
_KEYS = {
    hint: re.compile(rf"(?<![A-Za-z0-9_-]){hint}(?:{rest})", re.ASCII)
    for hint, rest in {
        "AKIA": r"[A-Z0-9]{16}\b",
        "ASIA": r"(?=[A-Z]{0,15}\d)[A-Z0-9]{16}\b",
        "AIza": r"[\w-]{35}",
        "sk-": r"(?=[\w-]{0,100}\d)[\w-]{20,}+",
        "glpat-": r"[\w-]{20,}+",
        "xox": r"[abeprs]-[\w-]{10,}+",
        "eyJ": r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
        "pypi-": r"AgE[\w-]{40,}+",
    }.items()
}
_KEYS["_"] = re.compile(
    r"(?<![\w-])(?:(?:gh[opsur]|hf|npm)_[A-Za-z0-9]{30,}+|github_pat_\w{30,}+|tun_[\w-]{43}"
    r"|(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}+)",
    re.ASCII,
)
_KEYS["PRIVATE KEY"] = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:[^-]|-(?!----)){0,20000}+-----END [A-Z ]{0,40}-----|(?:\s++[\w+/=]{16,}+)*+)"
)
_KEYS["://"] = re.compile(r"://[^\s/:@]{0,100}+:(?P<secret>(?![$<{\[]|\d{1,5}[?#\"'])[^\s/@]{1,200}+)@")
_KEYS["Bearer "] = re.compile(r"Bearer (?P<secret>(?=[\w.~+/-]{0,100}\d)[\w.~+/-]{20,}+=*+)", re.ASCII)
_SECRET_NAMES = ("key", "secret", "token", "passw")
_ASSIGNED = re.compile(
    r"(?i)(?:(?:api|access|secret|private|account)[_ -]?key|secret|token|(?P<short>passw(?:or)?d))"
    r"[\"']?[ \t]{0,4}(?::|=|is[: ])[ \t]{0,4}[\"']?"
    r"(?P<secret>(?(short)(?:(?<=[\"'])(?![$<{\[])[^\s\"']{6,200}+(?=[\"'])"
    r"|(?:[\w+/=!@#$%^*~-]|&(?!\w{1,40}=)){6,200}+)|[\w+/=~-]{16,200}+))(?![(\[]|\.\w)",
    re.ASCII,
)
TELLING_NAME = re.compile(r"(?i)tel|phone|mobile|fax|whatsapp|acc|routing|key|secret|token|passw")
"""Of a field whose name may say what its value is."""


def findings(text: str, kinds: Collection[Secret]) -> list[Finding]:
    """In order, and none overlaps another."""
    found = [Finding(*span, "key") for span in _keys(text)] if "key" in kinds else []
    found += [Finding(*span, "email") for span in _emails(text)] if "email" in kinds else []
    found += [Finding(*span, "ip") for span in _ipv6(text)] if "ip" in kinds else []
    for typeset, plain in () if text.isascii() else _TYPESET.items():
        text = text.replace(typeset, plain)
    for start, end in _around_numbers(text):
        for kind, find in _NUMBERS.items():
            found += [Finding(*span, kind) for span in find(text, start, end)] if kind in kinds else []
    merged: list[Finding] = []
    for finding in sorted(found, key=lambda one: one.start):
        if not merged or finding.start >= merged[-1].end:
            merged.append(finding)
        elif finding.end > merged[-1].end and merged[-1].kind == "key" and finding.kind == "email":
            continue  # the password and the host of an address such as postgres://me:password@db.example
        elif finding.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=finding.end)
    return merged


def masked(text: str, found: list[Finding]) -> str:
    pieces, done = [], 0
    for finding in found:
        pieces += [text[done : finding.start], finding.placeholder]
        done = finding.end
    return "".join([*pieces, text[done:]])


def _span(match: re.Match[str]) -> tuple[int, int]:
    return match.span("secret" if "secret" in match.re.groupindex else 0)


def _keys(text: str) -> Spans:
    for hint, pattern in _KEYS.items():
        yield from map(_span, pattern.finditer(text)) if hint in text else ()
    lower = text.encode("ascii", "replace").decode().lower()
    for name in _SECRET_NAMES:
        at = -1
        while (at := lower.find(name, at + 1)) >= 0:
            match = _ASSIGNED.search(text, max(at - 8, 0), at + 230) if _may_assign(lower, at) else None
            if match and re.search(r"\d", match["secret"]) and re.search("[A-Za-z]", match["secret"]):
                yield _span(match)


def _may_assign(lower: str, at: int) -> bool:
    after = lower[at : at + 15]
    return ":" in after or "=" in after or " is " in after


def _emails(text: str) -> Spans:
    for domain in _DOMAIN.finditer(text) if "@" in text else ():
        local = _LOCAL_PART.search(text, max(domain.start() - 64, 0), domain.start())
        if local and not _NO_EMAIL.match(text, local.start()):
            yield local.start(), domain.end()


def _around_numbers(text: str) -> Spans:
    """The stretches that hold a long number, with the words before it."""
    start = end = 0
    for number in _NUMBER.finditer(text):
        if len(number[0]) > 6 or text[number.start() - 1 : number.start()].isupper():
            if number.start() - 40 > end:
                yield from [(start, end)] if end else ()
                start = number.start() - 40
            end = number.end() + 40
    yield from [(start, end)] if end else ()


def _overlapping(pattern: re.Pattern[str], text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """A match that fails its checksum may hold the beginning of one that passes."""
    while match := pattern.search(text, start, end):
        yield match
        start = match.start() + 1


def _cards(text: str, start: int, end: int) -> Spans:
    for match in _overlapping(_CARD, text, start, end):
        digits = re.sub(r"\D", "", match[0])
        doubled = (sum(divmod(int(digit) << (place % 2), 10)) for place, digit in enumerate(digits[::-1]))
        if _CARD_ISSUERS.fullmatch(digits) and sum(doubled) % 10 == 0:
            yield match.span()


def _accounts(text: str, start: int, end: int) -> Spans:
    for match in _overlapping(_IBAN, text, start, end):
        # The pattern may run on into a word in capitals, so each end of a group is tried.
        ends = (group.end() for group in re.finditer(r"\w+", match[0]))
        if length := max((length for length in ends if _is_iban(match[0][:length])), default=0):
            yield match.start(), match.start() + length
    for match in _ROUTING.finditer(text, start, end):
        if sum(int(digit) * (3, 7, 1)[place % 3] for place, digit in enumerate(match["secret"])) % 10 == 0:
            yield _span(match)
    for pattern in (_ACCOUNT, _SOCIAL_SECURITY):
        yield from map(_span, pattern.finditer(text, start, end))


def _is_iban(written: str) -> bool:
    plain = "".join(written.split())
    return len(plain) >= 15 and int("".join(str(int(one, 36)) for one in plain[4:] + plain[:4])) % 97 == 1


def _phones(text: str, start: int, end: int) -> Spans:
    for match in _PHONE.finditer(text, start, end):
        is_signed_number = re.fullmatch(r"\+(\d+\.\d+([ -]\d+\.\d+)?|\d{1,9})", match[0])
        if sum(map(str.isdigit, match[0])) >= 9 and not is_signed_number:
            yield match.span()
    yield from map(_span, _NAMED_PHONE.finditer(text, start, end))


def _ipv4(text: str, start: int, end: int) -> Spans:
    for match in _IPV4.finditer(text, start, end):
        is_version = _VERSION.search(text, max(match.start() - 12, 0), match.start())
        if _is_address(match[0]) and not is_version and not _HEADING.match(text, match.start()):
            yield match.span()


def _ipv6(text: str) -> Spans:
    for match in _TWO_COLONS.finditer(text):
        before = _HEX_BEFORE.search(text, max(match.start() - 4, 0), match.start())
        if first := before or _HEX_AFTER_NAME.match(text, match.start() + 1):
            written = text[first.start() : match.end()].rstrip(".")
            written = written if written.endswith("::") else written.rstrip(":")
            end = first.start() + len(written)
            # Slices and scopes in programs, such as 1::2 and a::b, are valid addresses too.
            is_likely = (
                len(first[0]) == 4
                and re.search(r"\d", written)
                and not re.match("[A-Za-z_]", text[end : end + 1])
            )
            if is_likely and len(written) > 6 and _is_address(written):
                yield first.start(), end


def _is_address(written: str) -> bool:
    """Of some particular machine."""
    try:
        address = ipaddress.ip_address(written)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or written.startswith(("0.", "255.")))


_NUMBERS: dict[Secret, Callable[[str, int, int], Spans]] = {
    "card": _cards,
    "account": _accounts,
    "ip": _ipv4,
    "phone": _phones,
}
