"""Refusals, each with its HTTP status. Any other InputError is a 422."""

from tunery.specs.errors import InputError


class Refusal(InputError):
    status = 422
    retry_after: int | None = None


class Malformed(Refusal):
    status = 400


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404

    def __init__(self, kind: str, reference: str, hint: str | None = None) -> None:
        has_only_an_id = kind in ("job", "key", "webhook", "workflow")
        hint = hint or f"Give {'an id' if has_only_an_id else 'one'} from the list of {kind}s."
        super().__init__(f"There is no {kind} {reference[:200]!r}. {hint}")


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


class TooLarge(Refusal):
    status = 413


class TooMany(Refusal):
    status = 429

    def __init__(self, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
