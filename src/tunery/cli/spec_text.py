"""A spec as YAML with each setting explained, ready to edit and give to --spec."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from tunery.specs.parsing import section_of


def explained_yaml(kind: type[BaseModel], values: Mapping[str, Any]) -> str:
    heading = f"# {kind.__doc__} A value of null is chosen from the data and the hardware.\n"
    return "\n".join([heading, *_lines(kind, values, "")])


def _lines(kind: type[BaseModel], values: Mapping[str, Any], indent: str) -> Iterator[str]:
    for name, value in values.items():
        section = section_of(kind, name)
        yield f"{indent}# {section.__doc__ if section else kind.model_fields[name].description}"
        if section:
            yield f"{indent}{name}:"
            yield from _lines(section, value, indent + "  ")
        else:
            yield f"{indent}{name}: {json.dumps(value)}"
