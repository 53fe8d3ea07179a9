"""The kinds of value in a workflow. Each is checked, and brought to one form."""

import base64
import functools
import re
from collections.abc import Mapping
from re import _parser  # type: ignore[attr-defined]
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from tunery.specs.service.base import NAME_PATTERN
from tunery.specs.workflows.bounds import Fault

RUN_TOKEN = re.compile(r"\{\{(?:workflow_id|uuid)\}\}")
"""The tokens that stand for a plain word."""

_LONGEST_WORD_BYTES = 120_000  # Linux takes no argument or variable over 128 KiB.
_WIDE_CHARACTER = re.compile(r"[^\0-\xff]|\\[uUN]")
_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?"
_UNIT_SECONDS = {"us": 1e-6, "ms": 1e-3, "min": 60, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_TIME = re.compile(rf"({_NUMBER}) ?({'|'.join(_UNIT_SECONDS)}) ?")
_ISO_TIME = re.compile(rf"P(?:{_NUMBER}[WD])*(?:T(?:{_NUMBER}[HMS])+)?")
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([KMGT])i?)?B?")
_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_DATASET = re.compile(r"(?:[\w.-]{1,100}/)?[A-Za-z0-9][\w.-]{0,99}(?::[\w.-]{1,100})?", re.ASCII)
_EXIT_CODES = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")
LONGEST_ID = 40


def with_stand_ins(text: str) -> str:
    """As long as it will be once a run has given its id."""
    return RUN_TOKEN.sub("x" * LONGEST_ID, text)


def _shaped(pattern: str, form: str) -> AfterValidator:
    compiled = re.compile(pattern, re.ASCII)

    def check(text: str) -> str:
        if not compiled.fullmatch(text):
            raise ValueError(f"it should be {form}")
        return text

    return AfterValidator(check)


@functools.lru_cache(maxsize=1024)
def _compiles(pattern: str) -> str:
    try:
        # Compiling visits every character of a range, so a few wide ranges would take seconds.
        (_parser.parse if _WIDE_CHARACTER.search(pattern) else re.compile)(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        hint = r". For *.txt, write .*\.txt$" if pattern.startswith("*") else ""
        raise ValueError(f"it is no regular expression: {error}{hint}") from None
    return pattern


def _fits_a_process(word: str) -> str:
    if len(with_stand_ins(word).encode()) > _LONGEST_WORD_BYTES:
        raise ValueError(f"it is over {_LONGEST_WORD_BYTES // 1000} kB. Put it in one of the task's files")
    return word


def _in_seconds(time: object) -> object:
    if isinstance(time, str) and re.fullmatch(_NUMBER, time):
        return float(time)
    if isinstance(time, str) and len(time) < 100:
        words = re.sub("[PT]", "", time) if _ISO_TIME.fullmatch(time) else time
        if words and not _TIME.sub("", words.lower()):
            return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _TIME.findall(words.lower()))
    if isinstance(time, str | bool):
        raise ValueError("it should be seconds, or a time such as 90s, 10m, 2h or 7d")
    return time


def _in_bytes(size: object) -> object:
    if isinstance(size, str) and (parts := _SIZE.fullmatch(size)):
        size = round(float(parts[1]) * 1024 ** " KMGT".index(parts[2] or " "))
    if isinstance(size, str | bool) or (isinstance(size, int | float) and 0 < size < 1 << 20):
        raise ValueError("it should be 1Mi or more, with a unit, such as 512Mi or 16Gi")
    return None if size == 0 else size


def _in_cores(cpu: object) -> object:
    is_thousandths = isinstance(cpu, str) and re.fullmatch(f"{_NUMBER}m", cpu)
    return float(str(cpu)[:-1]) / 1000 if is_thousandths else cpu


def _unset_if_zero(number: float | None) -> float | None:
    return number or None


def _dataset_name(name: str) -> str:
    if not _DATASET.fullmatch(with_stand_ins(name)):
        raise ValueError("it should be NAME or NAME:VERSION, of letters, digits, dots, - and _")
    return name.removesuffix(":latest")


def _bucket_url(url: str) -> str:
    scheme, _, rest = url.partition("://")
    if scheme in ("swift", "tos"):
        raise ValueError(
            f"tunery has no {scheme}:// storage. If the store also speaks S3, write s3://BUCKET/PATH, and "
            "give its endpoint in the credential"
        )
    if scheme == "azure":  # The account is the credential's.
        account, container, path = [*rest.split("/", 2), "", ""][:3]
        if not re.fullmatch("[a-z0-9]+", account) or not container:
            raise ValueError("it should be azure://ACCOUNT/CONTAINER/PATH")
        scheme, rest = "az", f"{container}/{path}"
    bucket, _, path = with_stand_ins(rest).partition("/")
    if scheme not in ("s3", "gs", "az") or not _BUCKET.fullmatch(bucket):
        raise ValueError(
            "it should be s3://BUCKET/PATH, gs://… or az://…, or https://… for an input. "
            "A local file is a dataset input with a localpath"
        )
    if not path.isprintable() or {".", ".."} & set(path.split("/")) or len(bucket + path) > 2000:
        raise ValueError("its path should be under 2,000 characters, all visible, with no . or .. in it")
    return f"{scheme}://{rest}"


def _input_url(url: str) -> str:
    if not url.startswith("https://"):
        return _bucket_url(url)
    host = re.split("[/?#]", url.removeprefix("https://"), maxsplit=1)[0]
    if "@" in host:
        raise ValueError("it holds a user's name or password. Put those in a credential")
    if len(with_stand_ins(url)) > 8000:
        raise ValueError("it is over 8,000 characters. Shorten it")
    if not re.fullmatch(r"[\w.:\[\]-]+", with_stand_ins(host)) or not url.isprintable():
        raise ValueError("it should be https://HOST/PATH")
    return url


def checked_base64(contents: str) -> str:
    joined = "".join(contents.split())
    try:
        base64.b64decode(joined, validate=True)
    except ValueError:
        raise Fault("it is not base64. Encode it, or leave out `base64: true`", "contents") from None
    return joined


def checked_exit_codes(actions: Mapping[str, str]) -> dict[str, str]:
    ranges = []
    for action, codes in actions.items():
        for part in codes.split(","):
            found = _EXIT_CODES.fullmatch(part.replace(" -", "-").replace("- ", "-").strip(" "))
            if not found or int(found[1]) > int(found[2] or found[1]):
                raise Fault("it should be exit codes and rising ranges, such as 0,11-20", action)
            ranges.append((int(found[1]), int(found[2] or found[1]), action))
    reached, owner = -1, ""
    for first, last, action in sorted(ranges):
        if first <= reached and action != owner:
            raise Fault(f"the code {first} is also under {owner}. Give it one action", action)
        if last > reached:
            reached, owner = last, action
    return {action: codes.replace(" ", "") for action, codes in actions.items()}


Name = Annotated[
    str,
    _shaped(
        r"[A-Za-z]([\w-]{0,61}[A-Za-z0-9])?",
        "up to 63 letters, digits, - and _, with a letter first, and a letter or a digit last",
    ),
]
Label = Annotated[
    str, _shaped(NAME_PATTERN, "up to 100 letters, digits, dots, - and _, with a letter or a digit first")
]
"""The name of something outside the workflow, such as a credential or a pool."""
Variable = Annotated[
    str, _shaped(r"[A-Za-z_][\w.-]{0,254}", "a variable's name: letters, digits and _, with no digit first")
]
SecretKey = Annotated[str, _shaped(r"\w[\w.-]{0,99}", "the name of one of the credential's keys")]
Image = Annotated[str, _shaped(r"[A-Za-z0-9][\w.:/@+-]{0,499}", "an image's name, such as ubuntu:24.04")]
Word = Annotated[str, AfterValidator(_fits_a_process)]
Regex = Annotated[str, Field(max_length=1000), AfterValidator(_compiles)]
"""Matched at the start of a file's relative path. An empty one takes every file."""
DatasetName = Annotated[str, Field(max_length=400), AfterValidator(_dataset_name)]
BucketUrl = Annotated[str, AfterValidator(_bucket_url)]
InputUrl = Annotated[str, AfterValidator(_input_url)]
Interval = Annotated[float, Field(gt=0, le=1e9), BeforeValidator(_in_seconds)]
Timeout = Annotated[
    float | None, Field(ge=0, le=1e9), BeforeValidator(_in_seconds), AfterValidator(_unset_if_zero)
]
Size = Annotated[int | None, Field(gt=0, le=1 << 50), BeforeValidator(_in_bytes)]
Cores = Annotated[
    float | None, Field(ge=0, le=10_000), BeforeValidator(_in_cores), AfterValidator(_unset_if_zero)
]
