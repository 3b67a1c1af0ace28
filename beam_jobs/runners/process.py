"""Starting and tuning our own processes. A program that calls `build` from Python keeps its own settings."""

import ctypes
import gc
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from transforms.errors import JobError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def tuned() -> Iterator[None]:
    """Goes around the import of Beam, whose many objects the collector would otherwise walk again and again."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own allocator keeps far more than it needs
    if sys.platform == "linux":
        # By default glibc hands every image-sized buffer back to the kernel, and faults its pages in again.
        with suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 16 << 20)
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 32 << 20)
    if not os.environ.get("IMAGESHARDS_DEBUG"):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        logging.disable(logging.CRITICAL)
        warnings.simplefilter("ignore")
        os.environ["PYTHONWARNINGS"] = "ignore"  # the pool's clean-up process warns when this one is killed
        threading.excepthook = lambda _: None  # Beam's threads all complain when a worker or its launcher dies
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def python_command(code: str) -> list[str]:
    """The new process has this one's path, less the working folder, where a transforms.py would shadow ours."""
    home = str(Path(__file__).absolute().parents[2])
    path = [folder for folder in sys.path if os.path.abspath(folder) != os.getcwd()]
    return [
        sys.executable,
        "-P",
        "-c",
        f"import sys; sys.path[:] = {path if home in path else [home, *path]!r}; {code}",
    ]


def worker_died() -> JobError:
    return JobError(
        "A worker process died, perhaps for lack of memory. Run the same command again to resume; if it recurs, "
        "lower --direct_num_workers or --max_pixels."
    )
