"""Checks the tokens of the operator's OpenID Connect provider."""

import math
import threading
import time

import httpx
import jwt

from tunery.control.errors import Unauthenticated
from tunery.storage.remote.access import Unreachable

_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "ES256", "ES384", "EdDSA"]
_KEEP_SECONDS, _LEAST_SECONDS_BETWEEN_FETCHES, _CLOCK_SKEW_SECONDS = 600, 10, 30


class Provider:
    def __init__(self, issuer: str, audience: str) -> None:
        self._issuer, self._audience = issuer.rstrip("/"), audience
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at, self._lock = -math.inf, threading.Lock()

    def verify(self, token: str) -> tuple[list[str], float]:
        """The names that its holder may be a member under, and when it expires."""
        try:
            claims = jwt.decode(
                token,
                self._key(jwt.get_unverified_header(token).get("kid")),
                _ALGORITHMS,
                audience=self._audience,
                issuer=[self._issuer, f"{self._issuer}/"],
                leeway=_CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "sub"]},
            )
        except jwt.PyJWTError as error:
            raise Unauthenticated(
                f"This sign-in token is not valid ({type(error).__name__}). Sign in again."
            ) from None
        # Some providers let people type any address.
        email = (
            [str(claims["email"]).lower()]
            if "@" in str(claims.get("email")) and claims.get("email_verified") is True
            else []
        )
        return [*email, f"sub:{claims['sub']}"], claims["exp"]

    def _key(self, name: str | None) -> jwt.PyJWK:
        with self._lock:
            age = time.monotonic() - self._fetched_at
            if age > (_KEEP_SECONDS if name in self._keys else _LEAST_SECONDS_BETWEEN_FETCHES):
                self._fetched_at = time.monotonic()
                self._keys = self._fetch() or self._keys
        if not self._keys:
            raise Unreachable("The sign-in provider cannot be reached. Try again, or use an API key.")
        if name not in self._keys:
            raise jwt.InvalidKeyError
        return self._keys[name]

    def _fetch(self) -> dict[str | None, jwt.PyJWK] | None:
        try:
            with httpx.Client(timeout=10) as client:
                address = client.get(f"{self._issuer}/.well-known/openid-configuration").json()["jwks_uri"]
                return {key.key_id: key for key in jwt.PyJWKSet.from_dict(client.get(address).json()).keys}
        except (httpx.HTTPError, jwt.PyJWTError, ValueError, LookupError):
            return None
