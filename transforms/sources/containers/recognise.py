"""Telling the container formats from each other, and from a folder of images."""

import re
from collections.abc import Callable, Sequence

from transforms import storage
from transforms.dataset.manifest import LATEST, MANIFEST, is_dataset_file, version_number
from transforms.dataset.writing.claim import WORK
from transforms.errors import InputError, some
from transforms.images.formats import EXTENSIONS, SIGNATURE_BYTES, looks_like_image
from transforms.sources.base import ContainerSource
from transforms.sources.containers import built, cifar, idx, npz, svhn, tfds, tfrecords
from transforms.sources.containers.blobs import File
from transforms.sources.containers.request import Request, base_name, folder_of
from transforms.sources.files import encode_key, extension, is_litter

Opener = Callable[[Request, list[File]], ContainerSource]

# Sets with fixed names, each in a folder of its own. Our datasets come first: they describe themselves to TFDS too.
_SETS: dict[Opener, Callable[[File], bool]] = {
    built.open_built: built.claims,
    tfds.open_tfds: tfds.claims,
    idx.open_idx: idx.claims,
    cifar.open_cifar: cifar.claims,
    svhn.open_svhn: svhn.claims,
}
_ARCHIVE = re.compile(r"\.(tar|tar\.gz|tgz|tar\.bz2|tar\.xz|zip)$", re.IGNORECASE)
_GLANCE = 5000  # files, of which one must look like a container for the search to go on
_PREVIEWS = 3  # so many pictures may lie beside a set with fixed names
_SNIFFS = 2


def from_file(request: Request, entry: storage.Entry) -> ContainerSource | None:
    file = request.file(entry)
    file.require_plain()
    if file.size and not _ARCHIVE.search(file.name) and tfrecords.as_records(file):
        return tfrecords.open_tfrecords(request, [file])
    formats: list[tuple[bool, Opener]] = [
        (idx.claims(file), idx.open_idx),
        (cifar.claims(file), cifar.open_cifar),
        (file.name.lower().endswith(".mat"), svhn.open_svhn),
        (npz.claims(file), npz.open_npz),
        (tfrecords.claims(file), tfrecords.open_tfrecords),
    ]
    for claimed, opener in formats:
        if claimed:
            return opener(request, [file])
    _refuse_archives([file])
    return None


def from_folder(request: Request, top: Sequence[storage.Entry]) -> ContainerSource | None:
    """None for a folder of images, whatever else it holds. `top` is some of what lies directly in it."""
    if _is_built(request, [entry.name for entry in top]):
        return built.open_folder(request, "")
    if sum(_is_image(entry) and not _is_skipped(request, entry) for entry in top) > _PREVIEWS:
        return None
    files, previews = _files(request)
    unknown = [file for file in files if file.size and not _is_named(file) and not tfrecords.is_companion(file.name)]
    suspects = [file for file in unknown if not (previews and file.gzipped)]  # beside pictures, a table or notes
    sniffed = sorted(suspects, key=lambda file: ("/" not in file.name, -file.size))[:_SNIFFS]
    if any(looks_like_image(file.read(0, SIGNATURE_BYTES)) for file in sniffed):
        return None
    if source := _open_set(request, files):
        return source
    if previews:
        return None
    archives = list(filter(npz.claims, files))
    if any(map(tfrecords.claims, files)) or any(map(tfrecords.as_records, sniffed)):
        if archives:
            raise InputError(
                f"--input {request.root} holds both TFRecords and {some(file.name for file in archives)}. "
                "Leave one kind out with --exclude."
            )
        return tfrecords.open_tfrecords(request, [*filter(tfrecords.claims, files), *unknown])
    if archives:
        return npz.open_npz(request, archives)
    if not unknown:  # or those may be images, which the listing will find by their content
        _refuse_archives(files)
    return None


def _is_built(request: Request, names: list[str]) -> bool:
    """Whether this is one of our outputs, finished or not."""
    if any(version_number(name) for name in names) and request.find(LATEST):
        return True
    if not any(name.endswith(".tfrecord") and is_dataset_file(name) for name in names):
        return False
    file = request.find(MANIFEST)
    return built.claims(file) if file else f"{WORK}/" in names


def _is_image(entry: storage.Entry) -> bool:
    return entry.note == "image" or extension(encode_key(entry.name)) in EXTENSIONS


def _is_skipped(request: Request, entry: storage.Entry) -> bool:
    return is_litter(encode_key(entry.name)) or request.excludes(entry.name)


def _is_named(file: File) -> bool:
    return any(claims(file) for claims in (idx.claims, svhn.claims, npz.claims, tfrecords.claims))


def _files(request: Request) -> tuple[list[File], int]:
    """The files, and the count of loose pictures among them. No files, as soon as it is plainly a folder of images."""
    files: list[File] = []
    previews, promising = 0, False
    for entry in storage.scan(request.root):
        assert isinstance(entry, storage.Entry)
        if _is_skipped(request, entry):
            continue
        if _is_image(entry):
            previews += 1
            if "/" in entry.name or previews > _PREVIEWS:
                return [], previews
        elif not entry.note:
            files.append(request.file(entry))
            promising = promising or _is_named(files[-1])
            if len(files) >= _GLANCE and not promising:
                break
    return sorted(files), previews


def _open_set(request: Request, files: list[File]) -> ContainerSource | None:
    sets: dict[tuple[str, Opener], list[File]] = {}
    for opener, claims in _SETS.items():
        for file in files:
            if (folder_of(file.name), built.open_built) not in sets and claims(file):
                sets.setdefault((folder_of(file.name), opener), []).append(file)
    # A set hides the copies in its own subfolders, and the newest version of a TFDS set hides the older.
    outer = [(folder, kind) for folder, kind in sets if not any(_hides(other, folder) for other, _ in sets)]
    if len(outer) > 1:
        raise InputError(
            f"--input {request.root} holds several sets: {some(sets[place][0].name for place in outer)}. "
            "Give the folder of one, or leave the others out with --exclude."
        )
    if not outer:
        return None
    for file in sets[outer[0]]:
        file.require_plain()
    return outer[0][1](request, sets[outer[0]])


def _hides(folder: str, other: str) -> bool:
    if folder != other and other.startswith(folder):
        return True
    ours, theirs = (re.fullmatch(r"(.*/|)([0-9]+\.[0-9]+\.[0-9]+)/", name) for name in (folder, other))
    if not ours or not theirs or ours[1] != theirs[1]:
        return False
    return list(map(int, ours[2].split("."))) > list(map(int, theirs[2].split(".")))


def _refuse_archives(files: Sequence[File]) -> None:
    for file in files:
        if _ARCHIVE.search(base_name(file.name)):
            raise InputError(f"{file.path} is an archive. Unpack it, and give the folder as --input.")
