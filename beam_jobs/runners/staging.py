"""A wheel of the running code, for remote workers. It needs no checkout and no build tool."""

import base64
import hashlib
import zipfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from transforms.errors import InputError

_PACKAGES = ("beam_jobs", "transforms")
_WHEEL = "Wheel-Version: 1.0\nGenerator: imageshards\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: str, modules: Sequence[str] = ()) -> str:
    """Writes the wheel and returns its path.

    It pins the launcher's own dependencies, and of the extras only the packages that provide `modules`.
    """
    try:
        version, declared = metadata.version("imageshards"), metadata.requires("imageshards") or []
        needed = [need for need in map(Requirement, declared) if "extra ==" not in str(need.marker)]
        providers = metadata.packages_distributions() if modules else {}
        needed += [Requirement(name) for module in modules for name in sorted(set(providers.get(module, [module])))]
        pins = [f"Requires-Dist: {_pinned(need)}\n" for need in needed]
    except metadata.PackageNotFoundError as error:
        raise InputError(f"{error}. Install imageshards with pip before you submit a job.") from None
    home, about = Path(__file__).parents[2], f"imageshards-{version}.dist-info"
    sources = sorted(path for package in _PACKAGES for path in (home / package).rglob("*.py"))
    files = {path.relative_to(home).as_posix(): path.read_bytes() for path in sources}
    files[f"{about}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: imageshards\nVersion: {version}\n{''.join(pins)}".encode()
    )
    files[f"{about}/WHEEL"] = _WHEEL.encode()
    record = "".join(f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items())
    files[f"{about}/RECORD"] = f"{record}{about}/RECORD,,\n".encode()
    path = Path(folder, f"imageshards-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return str(path)


def _pinned(need: Requirement) -> str:
    """A marker is kept for each worker to evaluate. What only other platforms install keeps its declared range."""
    if need.marker and not need.marker.evaluate():
        return str(need)
    return f"{need.name}=={metadata.version(need.name)}" + (f"; {need.marker}" if need.marker else "")


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
