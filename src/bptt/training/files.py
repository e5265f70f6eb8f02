"""Files of arrays and JSON, in the safetensors format. Loading one runs no code."""

import glob
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

FORMAT_VERSION = 1


def check_writable(path: str | Path, inputs: Iterable[str | Path] = ()) -> None:
    """Fail now, not after the work, if `path` cannot be written or is one of the `inputs`."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot write to {path}: it is not a plain file. Give a file's name.")
    if path.exists() and any(Path(other).exists() and path.samefile(other) for other in inputs):
        raise ValueError(f"{path} is an input, and would be overwritten. Choose another name.")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"Cannot write to {path}: there is no folder {path.parent}. Create it.")
    draft = _draft_of(path.resolve())
    try:
        draft.touch()
        draft.unlink()
    except OSError as error:
        raise ValueError(f"Cannot write to {path}: {error.strerror}. Choose another.") from None


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.part")


def remove(path: Path) -> None:
    """Remove a file, and any draft of it that a killed process left."""
    for file in (path, *path.parent.glob(f".{glob.escape(path.name)}.*.part")):
        file.unlink(missing_ok=True)


def write_atomically(path: str | Path, content: bytes) -> None:
    """After any failure, even of power, `path` holds either what it did or all of `content`."""
    target = Path(path).resolve()
    draft = _draft_of(target)
    try:
        draft.unlink(missing_ok=True)  # In a container, a killed process had this same number.
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_arrays(path: str | Path, arrays: Mapping[str, Any], info: Mapping[str, Any]) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    info = {"format": FORMAT_VERSION, **info}
    info["checksum"] = _checksum(json.dumps(info, default=_plain), arrays)
    # One key, as safetensors writes several in any order, and equal models should be equal files.
    write_atomically(
        path, safetensors.numpy.save(arrays, {"bptt": json.dumps(info, default=_plain)})
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"A model file holds numbers and text, so it cannot hold {value!r}.")


def read_arrays(path: str | Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    Path(path).open("rb").close()  # For the system's own word on a missing or unreadable file.
    try:
        with safetensors.safe_open(path, "numpy") as file:
            info = json.loads((file.metadata() or {})["bptt"])
            version, checksum = int(info["format"]), info.pop("checksum", None)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError, OSError, RecursionError):
        raise ValueError(
            f"{path} is not a bptt model file, or is cut short. `bptt train` writes one."
        ) from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, but this bptt reads up to {FORMAT_VERSION}. "
            "Upgrade bptt to open it."
        )
    if checksum != _checksum(json.dumps(info), arrays):
        raise ValueError(f"{path} is damaged: it does not match its checksum. Use another copy.")
    return arrays, info
