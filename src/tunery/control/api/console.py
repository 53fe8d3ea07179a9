"""Serves the console: files that hold nothing of any tenant's, and call the API as any client does."""

import hashlib
from functools import cache

from fastapi import Request, Response
from starlette.exceptions import HTTPException

from tunery.storage.web_files import WEB

_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    *("default-src 'none'", "script-src 'self'", "style-src 'self'", "connect-src 'self'"),
    *("img-src 'self' data:", "media-src data:"),
    *("base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'"),
    # The browser itself then refuses to make elements from a string.
    *("require-trusted-types-for 'script'", "trusted-types 'none'"),
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


async def get_page(request: Request) -> Response:
    return await get_file(request, "index.html")


async def get_file(request: Request, path: str) -> Response:
    if path not in _files():
        raise HTTPException(404)
    content, media_type, tag = _files()[path]
    if request.headers.get("if-none-match") == tag:
        return Response(None, 304, _HEADERS | {"ETag": tag})
    return Response(content, 200, _HEADERS | {"ETag": tag}, media_type)


@cache
def _files() -> dict[str, tuple[bytes, str, str]]:
    """Read once, so that no request names a path on the disk."""
    found = {path: path.read_bytes() for path in WEB.rglob("*.*") if path.suffix in _MEDIA_TYPES}
    return {
        path.relative_to(WEB).as_posix(): (
            content,
            _MEDIA_TYPES[path.suffix],
            f'"{hashlib.sha256(content).hexdigest()[:32]}"',
        )
        for path, content in found.items()
    }
