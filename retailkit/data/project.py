"""A project: a folder with `retailkit.toml`, inside which commands need no paths."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from retailkit.data import products
from retailkit.data.files import StrPath, folder_name, write_new
from retailkit.data.settings import Settings, read_toml, validate
from retailkit.data.shipped import shipped
from retailkit.errors import FileError

PROJECT_FILE = "retailkit.toml"
VERSION = 1
FOLDERS = ("source", "target", "synth", "splits", "runs")


class CameraSettings(Settings):
    name: str = Field(pattern=r"^[\w-]{1,40}$", description="up to 40 letters, digits, - and _")
    source: str | int = Field(description="a device index, a device path, an address, a video file or a folder")


class ProjectSettings(Settings):
    seed: int = Field(0, ge=0, strict=True, description="a whole number from 0")
    hands: str = Field("", description='a folder of hands, or "" for the built-in ones')
    detector: str = Field("motion", description='"motion", or a .pt or .onnx file')
    cameras: tuple[CameraSettings, ...] = Field((), description="one [[cameras]] table per camera")


@dataclass(frozen=True)
class Project:
    root: Path
    settings: ProjectSettings

    @classmethod
    def open(cls, folder: StrPath) -> "Project":
        path = Path(folder) / PROJECT_FILE
        return cls(Path(folder), validate(ProjectSettings, read_toml(path, VERSION), path))

    @classmethod
    def find(cls, start: StrPath = ".") -> "Project | None":
        """The project that `start` lies in, if any."""
        here = Path(start).resolve()
        for folder in here, *here.parents:
            if (folder / PROJECT_FILE).is_file():
                return cls.open(start if folder == here else folder)
        return None

    @classmethod
    def create(cls, folder: StrPath) -> "Project":
        """Make whatever part of a project is missing. Files that are there stay as they are."""
        root = Path(folder)
        for path in root, *(root / name for name in FOLDERS):
            if path.exists() and not path.is_dir():
                raise FileError(path, "is a file where the project needs a folder; move it or choose another folder")
            path.mkdir(parents=True, exist_ok=True)
        write_new(root / "products.csv", products.HEADER.encode())
        write_new(root / PROJECT_FILE, (shipped("assets") / PROJECT_FILE).read_bytes())
        return cls.open(root)

    def products(self) -> tuple[products.Product, ...]:
        path = self.root / "products.csv"
        return products.read_products(path) if path.exists() else ()

    def classes(self) -> tuple[str, ...]:
        """The products' class names, which are also their folders' names, in id order."""
        return tuple(folder_name(product.name) for product in self.products())

    def path(self, setting: str) -> Path:
        """A path from the settings: relative ones start at the project."""
        return self.root / Path(setting).expanduser()
