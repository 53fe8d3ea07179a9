"""The form of OpenAI's transcription request. A server and its relay both read it."""

import email.message
import re

from tunery.specs.errors import InputError

_MOST_PARTS, _MOST_HEAD_BYTES = 50, 8192


def form_in(body: bytes, content_type: str) -> dict[str, bytes]:
    """The body is in memory already, so none of it goes to disk. A list's items are joined by commas."""
    header = email.message.Message()
    header["content-type"] = content_type
    if header.get_content_type() != "multipart/form-data" or not (boundary := header.get_boundary()):
        raise InputError("Send the recording as multipart/form-data, with the fields file and model.")
    parts = (b"\r\n" + body).split(b"\r\n--" + boundary.encode(errors="replace"), _MOST_PARTS + 1)[1:]
    if not parts or not parts[-1].startswith(b"--"):
        raise InputError(f"The form is cut short, or has more than {_MOST_PARTS} fields. Send it again.")
    fields: dict[str, bytes] = {}
    for part in parts[:-1]:
        head, _, content = part.partition(b"\r\n\r\n")
        if name := re.search(
            rb'(?im)^content-disposition:[^\r\n]*?;\s*name="?([^";\r\n]*)', head[:_MOST_HEAD_BYTES]
        ):
            key = name[1].decode(errors="replace")
            fields[key] = fields[key] + b"," + content if key.endswith("[]") and key in fields else content
    return fields
