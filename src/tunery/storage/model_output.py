"""The output folder of an action that makes a model in one go. All of the model appears there, or none."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tunery.specs.errors import InputError, TuneryError, some
from tunery.storage import files
from tunery.storage.model_info import INFO_FILE, ModelInfo, read_info
from tunery.storage.run_folder import RunFolder

TRITON_CONFIG = "config.pbtxt"


class ModelOutput:
    """`version` is a folder such as NAME/1, if the model goes into a Triton repository."""

    def __init__(self, path: Path | None, overwrite: bool, version: str | None = None) -> None:
        if path is None:
            raise InputError("This needs a folder for the model. Name one with --out.")
        self.path, self._overwrite, self._version = path, overwrite, version
        self.folder = RunFolder(path)
        self.stage = path / ".model.partial"

    def require_free(self) -> None:
        if self._version and (place := self.path / self._version).exists() and read_info(place) is None:
            raise InputError(f"{place} was not written by tunery. Choose another triton.version or name.")
        if self._overwrite or not self.path.is_dir():
            return
        earlier = self.folder.finished()
        if not (self._version and earlier and earlier.export and "/" in earlier.export.file):
            self.folder.require_unused("")
        elif (self.path / self._version).exists():
            taken = [one.name for one in (self.path / self._version).parent.iterdir() if one.name.isdecimal()]
            raise InputError(
                f"{self.path} already has {self._version}. To add a version, --set "
                f"triton.version={max(map(int, taken)) + 1}; or add --overwrite to replace it."
            )

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Gives a folder to fill, and then to `publish`. Call it while `folder` is locked."""
        files.remove_leftovers(self.path)
        try:
            self.stage.mkdir()
            yield self.stage
        except OSError as error:
            advice = " Free some space." if files.is_disk_full(error) else ""
            raise TuneryError(f"Could not write the model to {self.path}: {error}.{advice}") from error
        finally:
            shutil.rmtree(self.stage, ignore_errors=True)

    def publish(self, info: ModelInfo) -> list[str]:
        """Returns warnings."""
        (self.stage / INFO_FILE).unlink(missing_ok=True)
        files.make_durable(self.stage)
        warnings = self._add_version(self._version) if self._version else []
        warnings += self.folder.set_foreign_files_aside()
        self.folder.replace_model(self.stage)
        info.write(self.path / INFO_FILE)
        return warnings

    def _add_version(self, version: str) -> list[str]:
        new, place = self.stage / version, self.path / version
        config, old_config = new.parent / TRITON_CONFIG, place.parent / TRITON_CONFIG
        others = sorted(one.name for one in place.parent.glob("[1-9]*") if one != place)
        if others and not self._overwrite and old_config.read_bytes() != config.read_bytes():
            raise InputError(
                f"This version needs another {old_config} than version {some(others)} has. Use the same "
                "settings, choose another triton.name, or add --overwrite to replace the configuration."
            )
        place.parent.mkdir(exist_ok=True)
        config.replace(old_config)
        files.remove_folder(place)
        new.rename(place)
        new.parent.rmdir()
        later = [name for name in others if name.isdecimal() and int(name) > int(place.name)]
        return (
            [f"Triton serves the highest version, and {place.parent} also has {some(later)}."]
            if later
            else []
        )
