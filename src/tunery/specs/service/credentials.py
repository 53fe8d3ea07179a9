"""An organisation's secrets for other services. Each is tied to the address that may receive it."""

import re
from datetime import datetime
from typing import Annotated, ClassVar, Literal
from urllib.parse import unquote

from pydantic import BaseModel, Field, model_validator

from tunery.specs.service.base import Name, Request

_Secret = Annotated[str, Field(pattern=r"^[ -~]+$", max_length=8000, json_schema_extra={"writeOnly": True})]
_Url = Annotated[
    str, Field(pattern=r"^https?://[A-Za-z0-9_.:\[\]-]+(/[A-Za-z0-9_.~%/+=,:@-]*)?$", max_length=2000)
]
_Key = Annotated[str, Field(pattern=r"^\.?[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$")]
_Word = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,63}$")]


class _Credential(Request):
    public: ClassVar[set[str]] = {"url", "endpoint", "region", "account_name", "username"}

    name: Name


class S3Credential(_Credential):
    kind: Literal["s3"]
    access_key_id: _Secret
    secret_access_key: _Secret
    session_token: _Secret | None = None
    region: _Word = "us-east-1"
    endpoint: _Url | None = Field(None, description="For MinIO, OCI and other S3-compatible stores.")


class GcsCredential(_Credential):
    kind: Literal["gcs"]
    service_account_key: str = Field(
        min_length=2, max_length=20_000, description="The JSON text.", json_schema_extra={"writeOnly": True}
    )


class AzureCredential(_Credential):
    kind: Literal["azure"]
    account_name: _Word
    account_key: _Secret | None = None
    sas_token: _Secret | None = None
    endpoint: _Url | None = None

    @model_validator(mode="after")
    def _has_one_secret(self) -> "AzureCredential":
        if (self.account_key is None) == (self.sas_token is None):
            raise ValueError("give either account_key or sas_token")
        return self


class WebCredential(_Credential):
    kind: Literal["https", "mlflow"]
    url: _Url = Field(description="The secret goes only to addresses below this one.")
    token: _Secret | None = None
    username: _Secret | None = None
    password: _Secret | None = None

    @model_validator(mode="after")
    def _has_one_secret(self) -> "WebCredential":
        if (self.token is None) == (self.username is None or self.password is None):
            raise ValueError("give either token, or username and password")
        return self

    def covers(self, url: str) -> bool:
        return f"{url.partition('?')[0]}/".startswith(f"{self.url.rstrip('/')}/") and ".." not in re.split(
            r"[/\\;]", unquote(url)
        )


class HubCredential(_Credential):
    kind: Literal["huggingface"]
    token: _Secret


class WandbCredential(_Credential):
    kind: Literal["wandb"]
    token: _Secret
    url: _Url | None = Field(None, description="For a server of your own.")


class GenericCredential(_Credential):
    """The only kind whose secrets a workflow's command is given."""

    kind: Literal["generic"]
    payload: dict[_Key, Annotated[str, Field(max_length=64_000)]] = Field(
        min_length=1, max_length=100, json_schema_extra={"writeOnly": True}
    )


CredentialRequest = Annotated[
    S3Credential
    | GcsCredential
    | AzureCredential
    | WebCredential
    | HubCredential
    | WandbCredential
    | GenericCredential,
    Field(discriminator="kind"),
]


class Credential(BaseModel):
    id: str
    name: str
    kind: str
    settings: dict[str, str] = Field(description="The fields that are no secret.")
    created_at: datetime
