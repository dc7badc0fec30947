"""Compiled kernels on disk. Any trouble here costs a compilation and nothing else."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_FORMAT = b"symm-cubin 1\n"


def _folder() -> Path:
    if chosen := os.environ.get("SYMM_CACHE_DIR"):
        root = Path(chosen)
    else:
        root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "symm"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root / "cubins"
    folder.mkdir(mode=0o700, exist_ok=True)
    # Whoever can write here chooses the code that the GPU runs.
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"{folder} is not private")
    return folder


def _header(key: str, image: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(key.encode() + image).digest()


def read(key: str) -> bytes | None:
    """The stored image, unless it is absent or damaged."""
    try:
        stored = (_folder() / key).read_bytes()
    except OSError:
        return None
    image = stored[len(_header(key, b"")) :]
    return image if stored.startswith(_header(key, image)) else None


def write(key: str, image: bytes) -> None:
    with contextlib.suppress(OSError):
        folder = _folder()
        descriptor, partial = tempfile.mkstemp(dir=folder, suffix=".partial")
        try:
            with open(descriptor, "wb") as file:
                file.write(_header(key, image) + image)
            os.replace(partial, folder / key)
        except BaseException:
            os.unlink(partial)
            raise
