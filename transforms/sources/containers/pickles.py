"""Reads a pickle of plain data and NumPy arrays without running any of it."""

import pickle
from typing import Any

import numpy as np

from transforms.errors import ImageShardsError, InputError
from transforms.sources.containers.blobs import File, whole

_NUMPY = [("multiarray", "_reconstruct"), ("multiarray", "scalar"), ("numeric", "_frombuffer")]
_KNOWN = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("_codecs", "encode"),  # how Python 3 writes bytes in protocol 2
    *((f"numpy.{core}.{module}", name) for core in ("core", "_core") for module, name in _NUMPY),
}


class _Call:
    """Stands in for a function or class that a pickle names. It only keeps what it is given."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: File) -> None:
        super().__init__(whole(file).open(), encoding="bytes")
        self._path = file.path

    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _KNOWN:
            raise InputError(
                f"{self._path} is a pickle that would run {f'{module}.{name}'!r}, which no CIFAR file does. "
                "Nothing was run. Download the set again from its authors."
            )
        return type(name, (_Call,), {})


def load(file: File) -> dict[str, Any]:
    """Returns the dictionary that the file holds, with text for keys."""
    try:
        return {_text(_plain(key)): _plain(value) for key, value in _Unpickler(file).load().items()}
    except ImageShardsError:
        raise
    except Exception as error:  # noqa: BLE001 (a damaged pickle can raise nearly anything)
        raise file.damaged(f"is cut short, or is not a pickled dictionary ({error})") from None


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) if isinstance(item, _Call) else item for item in value]
    if not isinstance(value, _Call):
        return value
    name = type(value).__name__
    if name == "encode":
        return value.arguments[0].encode("latin-1")
    if name == "scalar":
        return _array(value.arguments[1], value.arguments[0], (), False).item()
    if name == "_frombuffer":
        data, dtype, shape, order = value.arguments
        return _array(data, dtype, shape, order == "F")
    shape, dtype, fortran, data = value.state[-4:]
    return _array(data, dtype, shape, fortran)


def _array(data: Any, dtype: _Call, shape: tuple[int, ...], fortran: bool) -> np.ndarray:
    kind = np.dtype(_text(dtype.state[1]) + _text(dtype.arguments[0]))
    if kind.kind not in "biufSU":
        raise ValueError(f"it holds an array of type {kind}")
    return np.frombuffer(_plain(data), kind).reshape(shape, order="F" if fortran else "C")
