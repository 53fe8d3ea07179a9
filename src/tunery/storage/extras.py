"""Libraries that only some actions need."""

from importlib.util import find_spec

from tunery.specs.errors import InputError


def require_export_extra(purpose: str, *modules: str) -> None:
    require_extra("export", purpose, *modules)


def has_modules(*modules: str) -> bool:
    return all(map(find_spec, modules))


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(
            f'{purpose} needs {" and ".join(missing)}. In tunery\'s folder, run: pip install ".[{extra}]"'
        )
