"""What Triton's Python backend needs beside the ONNX file: the same code that scored the model."""

import shutil
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_OWN_PARTS = ("data", "engine", "presets", "runtimes", "specs", "storage", "tasks")
_REQUIRED = ("numpy", "onnxruntime", "psutil", "pydantic", "tokenizers")
_SPARE = (
    "annotated_types",
    "psutil",
    "pydantic",
    "pydantic_core",
    "tokenizers",
    "typing_extensions",
    "typing_inspection",
)
_NOT_CODE = shutil.ignore_patterns("__pycache__", "*.pyi", "*.yaml")


def write(version: Path, sees: bool) -> None:
    own, packages = Path(__file__).parents[1], version / "packages"
    shutil.copyfile(own / "exporting" / "triton_model.py", version / "model.py")
    for name in _OWN_PARTS:
        shutil.copytree(own / name, packages / "tunery" / name, ignore=_NOT_CODE)
    (packages / "tunery" / "__init__.py").touch()
    for name in _SPARE:
        found = find_spec(name)
        assert found and found.origin
        if found.submodule_search_locations:
            shutil.copytree(Path(found.origin).parent, packages / name, ignore=_NOT_CODE)
        else:
            shutil.copyfile(found.origin, packages / f"{name}.py")
        for file in metadata.files(name) or ():
            if file.name.startswith("LICENSE"):
                shutil.copyfile(str(file.locate()), packages / f"{name}.{file.name}")
    for file in (metadata.files("pillow") or ()) if sees else ():  # with the libraries that it was built on
        if file.suffix != ".pyc":
            (packages / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(str(file.locate()), packages / file)
    (version / "requirements.txt").write_text("\n".join([*_REQUIRED, *["pillow"] * sees]) + "\n")
