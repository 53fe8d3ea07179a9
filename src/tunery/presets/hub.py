"""Finds a model on the hub or in its cache, before any library is asked to load it.

The client takes HF_ENDPOINT (a mirror), HF_TOKEN, HF_HOME and HF_HUB_OFFLINE from the environment.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from tunery.presets.catalogue import Preset, preset_for, presets
from tunery.presets.machine import is_out_of_memory
from tunery.presets.models import locate
from tunery.specs.errors import InputError, TuneryError, suggest
from tunery.storage import model_files
from tunery.storage.confinement import is_confined

Needs = Literal["config", "tokenizer", "weights"]
"""Each includes those before it."""

_TIMEOUT_SECONDS = 60
_FOR_A_TENANT = "Try again later, choose one from `tunery models list`, or ask the server's operator for it."


class Unavailable(InputError):
    """The model is neither in the cache nor to be had from the hub."""


def revision_of(
    name: str, warn: Callable[[str], None], needs: Needs, wanted: str | None = None
) -> str | None:
    """The wanted or else the pinned revision, if that can be had. None stands for the latest, or a folder."""
    model, preset = locate(name), preset_for(name)
    if Path(model).is_dir():
        return None
    pinned = wanted or (preset and preset.revision)
    if pinned and (cached_folder(model, pinned, needs) or _failure(model, pinned) is None):
        return pinned
    if not cached_folder(model, None, needs) and (failure := _failure(model, "main")):
        raise _unavailable(model, preset, failure)
    if pinned:
        warn(f"Revision {pinned[:12]} of {model} cannot be had, so its latest is used. Results may differ.")
    return None


def cached_folder(model: str, revision: str | None, needs: Needs) -> Path | None:
    """Planning caches a model without its weights, so that a config is there says little."""
    from huggingface_hub import try_to_load_from_cache

    with explained(model):
        found = [try_to_load_from_cache(model, name, revision=revision) for name in model_files.CONFIGS]
    folder = next((Path(config).parent for config in found if isinstance(config, str)), None)
    names = [file.name for file in folder.iterdir()] if folder else []
    has_tokenizer = model_files.matching(
        names, "tokenizer.json", "adapter_config.json", model_files.PREPROCESSOR, *model_files.VOCABULARIES
    )
    has_weights = model_files.matching(names, "*.safetensors", "*.bin")
    is_enough = {"config": True, "tokenizer": has_tokenizer, "weights": has_tokenizer and has_weights}
    return folder if is_enough[needs] else None


def find_file(model: str, name: str, revision: str | None) -> Path | None:
    """One of the model's files, fetched if need be; or None if it has none of that name."""
    if Path(model).is_dir():
        return Path(model, name) if Path(model, name).is_file() else None
    from huggingface_hub import constants, errors, hf_hub_download

    with explained(model):
        try:
            return Path(hf_hub_download(model, name, revision=revision))
        except (errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
            # A cache seldom records what a model lacks. Offline, no library can get more than it holds.
            is_all_there = constants.HF_HUB_OFFLINE and cached_folder(model, revision, "config")
            if not is_all_there and 404 not in (_status(error), _status(error.__cause__)):
                raise
    return None


def read_json(model: str, name: str, revision: str | None) -> dict[str, Any] | None:
    path = find_file(model, name, revision)
    with explained(model):
        return dict(json.loads(path.read_bytes())) if path else None


@contextmanager
def explained(name: str) -> Iterator[None]:
    """The libraries raise many kinds of error for a bad model; each becomes one plain message."""
    try:
        yield
    except TuneryError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise TuneryError(f"{name} does not fit in memory. Choose a smaller model.") from error
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        if "custom code" in str(error) or "trust_remote_code" in str(error):
            raise InputError(
                f"{name} needs code of its own, which tunery never runs. Choose another."
            ) from None
        if Path(name).is_dir():
            raise InputError(f"Cannot load the model in {name}: {reason}. Restore or replace it.") from None
        is_network = type(error).__module__.startswith("httpx") or (
            isinstance(error, OSError) and not error.errno
        )
        if is_network and is_confined():
            raise Unavailable(
                f"The server cannot get all of the model '{name}' from the hub. {_FOR_A_TENANT}"
            ) from None
        if is_network:
            raise Unavailable(
                f"Cannot get all of the model '{name}': {reason}. Check the network and HF_TOKEN. For use "
                "without a network, fetch it first with `tunery models pull`."
            ) from None
        raise InputError(f"Cannot load the model '{name}': {reason}. Choose another.") from None


def _failure(model: str, revision: str) -> Exception | None:
    """One request. The client's own download would try an absent network again and again."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    failure = None
    for name in model_files.CONFIGS:
        try:
            get_hf_file_metadata(hf_hub_url(model, name, revision=revision), timeout=_TIMEOUT_SECONDS)
        except Exception as error:  # noqa: BLE001 - the client's network errors share no parent
            if _status(error) != 404:
                return error
            failure = error
        else:
            return None
    return failure


def _status(error: BaseException | None) -> int | None:
    """A mirror may give no more than this, where the hub also says what is missing."""
    return getattr(getattr(error, "response", None), "status_code", None)


def _unavailable(model: str, preset: Preset | None, failure: Exception) -> Unavailable:
    from huggingface_hub import constants, errors, get_token

    status = _status(failure)
    if isinstance(failure, errors.GatedRepoError) or (preset and preset.gated and status in (401, 403)):
        token = "The token in HF_TOKEN has no access to it" if get_token() else "HF_TOKEN is not set"
        if is_confined():
            return Unavailable(
                f"{model} is gated. Accept the licence at https://huggingface.co/{model}, and store a "
                "token of "
                "that account with `tunery credentials add NAME --kind huggingface`."
            )
        return Unavailable(
            f"{model} is gated. {token}. Accept the licence at https://huggingface.co/{model}, "
            "and set HF_TOKEN to a token of that account."
        )
    if is_confined() and status in (401, 403, 404):
        return Unavailable(
            f"Cannot find the model '{model}': it is no registered model, and the hub did not supply "
            "it. Check "
            "it against `tunery models list`; a private one needs the organisation's huggingface credential."
        )
    hint = suggest(model, [name for one in presets().values() for name in (one.name, one.repository)])
    hint = f" {hint}" if hint.startswith("Did") and not preset else ""
    if is_confined() and isinstance(failure, ValueError):
        return Unavailable(f"Cannot find the model '{model}'. Check it against `tunery models list`.{hint}")
    if is_confined():
        why = "cannot be reached from the server" if status is None else f"answers with status {status}"
        return Unavailable(f"Cannot get the model '{model}': the hub {why}. {_FOR_A_TENANT}{hint}")
    if status is None and not isinstance(failure, ValueError):
        why = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "the hub cannot be reached"
        return Unavailable(
            f"Cannot find the model '{model}': it is no folder and not whole in the cache, and {why}. "
            "Fetch it with `tunery models pull` where there is a network, or set HF_ENDPOINT to a mirror."
            + hint
        )
    if preset or status not in (None, 401, 403, 404):
        return Unavailable(
            f"The hub did not supply the model '{model}' (status {status}). Check HF_ENDPOINT and HF_TOKEN, "
            "or choose another model."
        )
    return Unavailable(
        f"Cannot find the model '{model}': it is no folder or preset, and the hub did not supply it. "
        "Check the name; a private or gated model needs HF_TOKEN."
        + (hint or " `tunery presets list` shows some.")
    )
