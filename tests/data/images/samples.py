"""Small images, and folders of them."""

import io
import json
import struct
import tarfile
import zipfile
import zlib

import numpy as np
from PIL import Image

from tunery.data.reading import read_dataset
from tunery.specs.data import DataOptions

CLASSIFY, DETECT, SEGMENT = "image-classification", "object-detection", "semantic-segmentation"
WIDTH, HEIGHT = 40, 30


def scene(seed, size=(WIDTH, HEIGHT)):
    """Smooth, and unlike that of any other seed."""
    blobs = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return Image.fromarray(blobs).resize(size, Image.Resampling.BICUBIC)


def saved(image, format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = exif = Image.Exif()
        exif[0x0112] = orientation
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def photo(seed, size=(WIDTH, HEIGHT), **options):
    return saved(scene(seed, size), "JPEG", **options)


def stripes(*values):
    """A mask with an upright band of each number or colour."""
    bands = np.array(values, np.uint8)[np.arange(WIDTH) * len(values) // WIDTH]
    return np.repeat(bands[None], HEIGHT, axis=0)


def claiming(width, height):
    """A PNG of a few bytes, whose header states any size."""
    content = saved(scene(0))
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def voc(*objects, size=(WIDTH, HEIGHT)):
    """Each object is a name, four edges, and optionally more XML."""
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    items = "".join(
        f"<object><name>{name}</name>{''.join(rest[4:])}<bndbox>{edges.format(*rest)}</bndbox></object>"
        for name, *rest in objects
    )
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{items}</annotation>"


def lay(target, files):
    """In a folder, a zip or a tar. A number stands for the photo of that seed."""
    contents = {}
    for name, content in files.items():
        content = photo(content) if isinstance(content, int) else content
        content = saved(content) if isinstance(content, np.ndarray | Image.Image) else content
        content = json.dumps(content) if isinstance(content, dict | list) else content
        contents[name] = content.encode() if isinstance(content, str) else content
    if target.suffix == ".zip":
        with zipfile.ZipFile(target, "w") as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
    elif ".tar" in target.suffixes:
        with tarfile.open(target, "w:gz" if target.suffix == ".gz" else "w") as archive:
            for name, content in contents.items():
                member = tarfile.TarInfo(f"./{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    else:
        for name, content in contents.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(content)
    return target


def read(source, task=None, labelled=True, **settings):
    return read_dataset(source, task=task, labelled=labelled, options=DataOptions(**settings))


def labels_of(data):
    return {record["image"]["name"]: record.get("label") for record in data.records}


def boxes_of(data):
    return [[(item["label"], *item["box"]) for item in record["objects"]] for record in data.records]


def told(data):
    return "\n".join(data.warnings)
