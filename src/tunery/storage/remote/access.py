"""Whose identity a remote call uses, and which way it goes."""

import configparser
import os
from dataclasses import dataclass
from typing import Any

from tunery.specs.errors import InputError, TuneryError
from tunery.specs.service.credentials import (
    AzureCredential,
    CredentialRequest,
    GcsCredential,
    S3Credential,
    WebCredential,
)
from tunery.storage.addresses import without_secrets

BUCKET_KINDS = {"s3": "s3", "gs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}
CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "SERVICE_ACCOUNT", "MSI_", "IDENTITY_")
"""How the names begin that the store's library takes an identity from, whatever else it is given."""


class Unreachable(TuneryError):
    """A store did not answer, or failed. Later it may work."""


@dataclass(frozen=True)
class Access:
    """With no proxy, the caller is this machine's user, and has its identity. With one, a tenant."""

    credential: CredentialRequest | None = None
    proxy: str | None = None

    def require_fit(self, url: str) -> None:
        credential, kind = self.credential, BUCKET_KINDS.get(url.partition("://")[0], "https")
        if credential and credential.kind != kind:
            raise InputError(
                f"The credential {credential.name} is for {credential.kind}. Name one for {kind}."
            )
        if isinstance(credential, WebCredential) and not credential.covers(url):
            raise InputError(
                f"The credential {credential.name} is only for {credential.url}, and not for "
                f"{without_secrets(url)}. Name another."
            )

    def store_config(self, kind: str) -> dict[str, Any]:
        match self.credential:
            case S3Credential() | GcsCredential():
                return self.credential.model_dump(exclude={"name", "kind"}, exclude_none=True)
            case AzureCredential():
                config = self.credential.model_dump(exclude={"name", "kind"}, exclude_none=True)
                return {"sas_key" if key == "sas_token" else key: value for key, value in config.items()}
        if self.proxy:
            return {"skip_signature": True}
        return _aws_profile() if kind == "s3" else _azure_connection() if kind == "azure" else {}


def _aws_profile() -> dict[str, str]:
    """The library reads the environment, but not the file that `aws configure` writes."""
    profiles = configparser.RawConfigParser(strict=False)
    if "AWS_ACCESS_KEY_ID" not in os.environ:
        path = os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")
        try:
            profiles.read(os.path.expanduser(path))  # noqa: PTH111
        except (configparser.Error, ValueError):
            raise InputError(f"{path} is damaged. Mend it, or set AWS_ACCESS_KEY_ID.") from None
    profile = os.environ.get("AWS_PROFILE", "default")
    names = ("access_key_id", "secret_access_key", "session_token")
    return {name: value for name in names if (value := profiles.get(profile, f"aws_{name}", fallback=""))}


def _azure_connection() -> dict[str, str]:
    names = {
        "AccountName": "account_name",
        "AccountKey": "account_key",
        "SharedAccessSignature": "sas_key",
        "BlobEndpoint": "endpoint",
    }
    pairs = (part.partition("=") for part in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    return {names[name]: value for name, _, value in pairs if name in names}
