"""The files in `web` are data: the server sends them, and a report holds a copy of some."""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path

WEB = Path(__file__).parents[1] / "web"
_IMPORT = re.compile(r'^import \{[^}]*\} from "([^"]+)";\n', re.MULTILINE)
_STYLES = ("base.css", "results.css")


def report_page(report: str) -> str:
    """A page that needs no other file, and may load none. `report` is JSON."""
    # With no "<" left in it, no text of a user's can end the element.
    return _template().replace("<!-- report -->", report.replace("<", "\\u003c"), 1)


@cache
def _template() -> str:
    script = _joined(WEB / "report.js", set())
    style = "".join((WEB / "styles" / name).read_text("utf-8") for name in _STYLES)
    policy = f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}"
    page = (WEB / "report.template").read_text("utf-8")
    for name, text in {"policy": policy, "style": style, "script": script}.items():
        page = page.replace(f"<!-- {name} -->", text, 1)
    return page


def _joined(module: Path, seen: set[Path]) -> str:
    """A module after all that it imports. They share one scope, so their names must differ."""
    if module in seen:
        return ""
    seen.add(module)
    text = module.read_text("utf-8")
    needed = [_joined((module.parent / name).resolve(), seen) for name in _IMPORT.findall(text)]
    return "".join(needed) + re.sub(r"^export ", "", _IMPORT.sub("", text), flags=re.MULTILINE)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
