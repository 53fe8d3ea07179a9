"""The settings found so far, and all that could not become one."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from tunery.kaito.fields import Fields
from tunery.specs import parsing
from tunery.specs.errors import InputError
from tunery.specs.train import TrainSpec

_MOST_REFUSALS = 10


class Draft:
    def __init__(self, overrides: TrainSpec) -> None:
        self.overrides = dict(_explicit(overrides))
        """What the user set beside the manifest, by dotted key."""
        self._settings: dict[str, Any] = {}
        self._warnings: list[str] = []
        self._refusals: list[str] = []
        self._unused: list[str] = []

    def __getitem__(self, setting: str) -> Any:
        return self.overrides.get(setting, self._settings.get(setting))

    def set(self, setting: str, value: object, fields: Fields, key: str) -> None:
        if value is None or setting in self.overrides:
            return
        try:
            parsing.build(TrainSpec, {setting: value})
        except InputError as error:
            self.refuse(fields, key, f"is more than tunery can take. {error}")
        else:
            self._settings[setting] = value

    def warn(self, message: str, unless: str = "") -> None:
        """`unless` is the setting that makes the matter moot, if the user has set it."""
        if unless not in self.overrides:
            self._warnings.append(message)

    def refuse(self, fields: Fields, key: str, complaint: str, unless: str = "") -> None:
        if unless in self.overrides:
            self._warnings.append(f"{fields.path(key)} is not used, because {unless} is set.")
        else:
            self._refusals.append(fields.problem(key, complaint))

    def refuse_changes(self, fields: Fields, usual: Mapping[str, Any], reason: str) -> None:
        """For keys that tunery honours only at their usual value. A usual None stands for anything empty."""
        for key, value in usual.items():
            if value is None and fields.raw(key):
                self.refuse(fields, key, f"cannot be honoured: {reason}. Remove it.")
            elif value is not None and fields.get_or(key, value) != value:
                shown = str(value).lower()
                self.refuse(fields, key, f"cannot be honoured: {reason}. Remove it, or make it {shown}.")

    def pass_over(self, fields: Fields, *keys: str) -> None:
        """For keys that do not change the model. One warning lists them all."""
        self._unused += [fields.path(key) for key in keys if fields.has(key)]

    def finish(self, *read: Fields) -> tuple[dict[str, Any], list[str]]:
        """The settings and the warnings. All refusals come at once, so that one edit can mend them."""
        if refusals := [*self._refusals, *(complaint for fields in read for complaint in fields.unread())]:
            more = len(refusals) - _MOST_REFUSALS
            raise InputError("\n".join(refusals[:_MOST_REFUSALS] + [f"And {more} more."] * (more > 0)))
        if self._unused:
            self.warn(f"These keys of the KAITO manifest have no effect here: {', '.join(self._unused)}.")
        spec = parsing.build(TrainSpec, self._settings, self._overrides_by_column())
        return spec.model_dump(exclude_unset=True), self._warnings

    def _overrides_by_column(self) -> dict[str, Any]:
        """So that naming one column keeps the manifest's others."""
        columns = self.overrides.get("data.columns") or {}
        rest = {key: value for key, value in self.overrides.items() if key != "data.columns" or not columns}
        return rest | {f"data.columns.{field}": column for field, column in columns.items()}


def _explicit(spec: BaseModel, above: str = "") -> Iterator[tuple[str, Any]]:
    """Unlike `parsing.given`, also what was set to its default: that too must win."""
    for name in spec.model_fields_set:
        if isinstance(value := getattr(spec, name), BaseModel):
            yield from _explicit(value, f"{above}{name}.")
        else:
            yield above + name, value
