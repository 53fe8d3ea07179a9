"""Refusals, each with its HTTP status. Any other InputError is a 422."""

from typing import Self

from tunery.specs.errors import InputError


class Refusal(InputError):
    status = 422
    retry_after: int | None = None
    param: str | None = None
    """The field at fault, for OpenAI's clients."""
    code: str | None = None

    def of(self, param: str, code: str | None = None) -> Self:
        self.param, self.code = param, code
        return self


class Malformed(Refusal):
    status = 400


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404

    def __init__(self, kind: str, reference: str, hint: str | None = None) -> None:
        has_only_an_id = kind in ("job", "key", "webhook", "workflow", "upload")
        hint = hint or f"Give {'an id' if has_only_an_id else 'one'} from the list of {kind}s."
        super().__init__(f"There is no {kind} {reference[:200]!r}. {hint}")
        if kind in ("model", "deployment"):
            self.of("model", "model_not_found")


class Conflict(Refusal):
    status = 409


class Fenced(Refusal):
    status = 410

    def __init__(self) -> None:
        super().__init__("This attempt has ended.")


class Unavailable(Refusal):
    status = 503

    def __init__(self, message: str, retry_after: int | None = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Loading(Unavailable):
    """A model that is loaded on demand. A request waits for it."""


class TooLarge(Refusal):
    status = 413


class TooMany(Refusal):
    status = 429

    def __init__(self, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
