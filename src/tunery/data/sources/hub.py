"""The files of a data set on the Hugging Face hub. Only those that are read get downloaded."""

import re
from functools import partial
from pathlib import Path
from typing import IO

from tunery.data.request import Request
from tunery.data.sources.files import DataFile
from tunery.data.sources.layout import DATA_SUFFIXES
from tunery.data.sources.listing import folder_files

_NAME = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w.-]+))?"
_ADDRESS = re.compile(rf"(hf://|https://huggingface\.co/)datasets/{_NAME}(/(?P<inside>.*))?", re.ASCII)


def hub_address(source: str) -> re.Match[str] | None:
    """For a source that is no local path. What looks like a mistyped path is never sent to the hub."""
    if address := _ADDRESS.fullmatch(source):
        return address
    short = re.fullmatch(rf"{_NAME}(?P<inside>)", source, re.ASCII)
    looks_local = short and (
        Path(source).parent.is_dir() or Path(source).suffix.lower() in (*DATA_SUFFIXES, ".gz", ".zip")
    )
    return None if looks_local else short


def hub_files(address: re.Match[str], request: Request) -> list[DataFile]:
    from huggingface_hub import HfApi, errors

    repository, revision = address["repository"], address["revision"]
    try:
        described = HfApi().dataset_info(repository, revision=revision, timeout=30)
    except errors.GatedRepoError:
        raise request.report.error(_GATED) from None
    except Exception as error:  # noqa: BLE001 - the client's network errors share no parent
        files = _cached_files(repository, revision, error, request)
    else:
        files = [
            DataFile(file.rfilename, partial(_download, repository, file.rfilename, described.sha, request))
            for file in described.siblings or ()
        ]
    inside = (address["inside"] or "").strip("/")
    return [file for file in files if not inside or f"{file.name}/".startswith(f"{inside}/")]


_GATED = "this data set is gated. Accept its terms on the hub, and set HF_TOKEN to a token of that account."


def _download(repository: str, name: str, commit: str | None, request: Request) -> IO[bytes]:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, repo_type="dataset", revision=commit)).open("rb")
    except errors.GatedRepoError:
        raise request.report.error(_GATED) from None
    except Exception as error:  # noqa: BLE001
        raise request.report.error(
            f"the hub did not supply {name} ({type(error).__name__}). Check the network, and try again."
        ) from None


def _cached_files(
    repository: str, revision: str | None, error: Exception, request: Request
) -> list[DataFile]:
    from huggingface_hub import constants

    snapshots = Path(constants.HF_HUB_CACHE, f"datasets--{repository.replace('/', '--')}", "snapshots")
    earlier = sorted(snapshots.glob(revision or "*"), key=lambda folder: folder.stat().st_mtime)
    if not earlier:
        raise request.report.error(
            f"there is no such file or folder, and the hub did not supply a data set of that name "
            f"({type(error).__name__}). Check the name and the network; a private one needs HF_TOKEN."
        )
    request.report.warn("the hub did not answer, so only the files that were downloaded before are read.")
    return folder_files(earlier[-1], request)
