"""Ids that sort by age, and tokens."""

import hashlib
import secrets
import threading
import time

_lock, _latest = threading.Lock(), 0


def microseconds() -> int:
    """Never the same twice, even on a coarse clock."""
    global _latest
    with _lock:
        _latest = max(_latest + 1, time.time_ns() // 1000)
        return _latest


def new_id(kind: str) -> str:
    return f"{kind}_{microseconds():014x}{secrets.token_hex(5)}"


def first_at(kind: str, seconds: float) -> str:
    """It sorts before every id that is made from then on."""
    return f"{kind}_{int(seconds * 1e6):014x}"


def new_token(prefix: str) -> str:
    return f"{prefix}{secrets.token_urlsafe(32)}"


def digest(token: str) -> str:
    """A token has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
