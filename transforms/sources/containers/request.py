"""What the options ask of a container, and the names of its files."""

import re
from dataclasses import dataclass

from transforms import storage
from transforms.errors import InputError
from transforms.sources.containers.blobs import File
from transforms.sources.files import encode_key
from transforms.sources.folders import USUAL_SPLITS, FolderSource

_SPLITS = USUAL_SPLITS | {"unlabeled", "unlabelled"}


@dataclass(frozen=True, kw_only=True)
class Request:
    root: str  # a folder, or one file
    is_file: bool = False
    exclude: tuple[str, ...] = ()
    label: str | None = None
    image: str | None = None
    classes: tuple[str, ...] = ()
    channels: int | None = None
    background: tuple[int, int, int] = (255, 255, 255)

    def path(self, name: str) -> str:
        """Names are relative to the input, or to the folder of an input that is a file."""
        return f"{self.root.rpartition('/')[0]}/{name}" if self.is_file else storage.join(self.root, name)

    def file(self, entry: storage.Entry) -> File:
        return File(self.path(entry.name), entry.name, entry.size, entry.stamp, entry.gzipped)

    def find(self, name: str) -> File | None:
        entry = storage.stat(self.path(name))
        return self.file(entry._replace(name=name)) if entry else None

    def excludes(self, name: str) -> bool:
        """Whether a glob matches this key or file, as it would in a folder of images, or the file's bare name."""
        if not self.exclude:
            return False
        folder = FolderSource(root=self.root, exclude=self.exclude)
        return folder.excludes(encode_key(name)) or folder.excludes(encode_key(base_name(name)))

    def missing(self, name: str) -> InputError:
        return InputError(f"{self.path(name)} is missing, so the set is incomplete. Download or write it again.")

    def refuse_choices(self, kind: str, label: bool = True) -> None:
        if self.image or (label and self.label):
            flag = "image_feature" if self.image else "label_columns"
            raise InputError(f"--{flag} cannot apply to {kind}, where there is no choice to make. Leave it out.")


def base_name(name: str) -> str:
    return name.rpartition("/")[2]


def folder_of(name: str) -> str:
    """With its slash, or empty."""
    return name[: name.rfind("/") + 1]


def split_in(name: str) -> str | None:
    """The last usual name of a split among the words of a path."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("t10k", "test"))
    stems = (re.sub("(set|data)$", "", word) for word in reversed(words))
    return next((stem for stem in stems if stem in _SPLITS), None)
