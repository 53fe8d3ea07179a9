"""The settings of a spec that point outside it."""

from pydantic import BaseModel

from tunery.specs.parsing import flatten

TEMPLATE_NAMES = ("plain", "chatml")


def files_in(spec: BaseModel) -> dict[str, str]:
    """The path under each key that takes either a text or a file that holds it."""
    template = flatten(spec).get("chat.template") or ""
    is_file = template and template not in TEMPLATE_NAMES and "{{" not in template and "{%" not in template
    return {"chat.template": template} if is_file else {}


def addresses_in(spec: BaseModel) -> list[str]:
    """The web addresses that the action will call."""
    settings = flatten(spec)
    return [address for key in ("tracking.mlflow", "endpoint.url") if (address := settings.get(key))]
