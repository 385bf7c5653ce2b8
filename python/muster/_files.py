"""Files that hold a computation. docs/file-format.md has the layout."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
import struct
import zlib
from pathlib import Path

import grpc

from muster import _values, _wire
from muster._errors import Error, invalid

_MAGIC = b"\x8fMUSTER\n"
_VERSION = 1
_HEADER = struct.Struct("<8sII")  # The magic, the version and the number of parts.
_SIZE = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")

# A file with one of these would mislead whatever opens it, and may well be the user's data or program.
_OTHER_EXTENSIONS = frozenset(
    """
    .7z .arrow .bmp .bz2 .cc .checkpoint .ckpt .cpp .crt .csv .db .doc .docx .eps .feather .gguf .gif .gz .h .h5 .hdf5
    .htm .html .idx .ipynb .joblib .jpeg .jpg .json .jsonl .keras .key .mat .md .npy .npz .onnx .parquet .pb .pbtxt
    .pdf .pem .pickle .pkl .png .ps .pt .pth .py .safetensors .sh .sqlite .svg .svgz .tar .tflite .tfrecord .tgz .tif
    .tiff .toml .tsv .txt .webp .xls .xlsx .xml .xz .yaml .yml .zip .zst
    """.split()
)


def _damaged(how: str) -> Error:
    return Error(grpc.StatusCode.DATA_LOSS, f"the file is damaged: {how}")


def read_computation(path: Path) -> bytes:
    """Gives the Computation message. A file without our header is taken to be a bare one."""
    data = path.read_bytes()
    if not data.startswith(_MAGIC):
        return data
    if len(data) < _HEADER.size + _CHECKSUM.size:
        raise _damaged("it is cut short")
    _, version, parts = _HEADER.unpack_from(data)
    if version > _VERSION:
        raise Error(grpc.StatusCode.UNIMPLEMENTED, f"the file has version {version}, and this Muster reads {_VERSION}")
    body = memoryview(data)[: -_CHECKSUM.size]
    start = _HEADER.size + parts * _SIZE.size
    if _CHECKSUM.pack(zlib.crc32(body)) != data[len(body) :] or parts == 0 or start > len(body):
        raise _damaged("its checksum or its length is wrong")
    value = _wire.Message(body[start : start + _SIZE.unpack_from(body, _HEADER.size)[0]])
    if _values.COMPUTATION not in value:
        raise invalid("the file holds a value that is not a computation")
    return bytes(value.view(_values.COMPUTATION))


def write_computation(path: Path, computation: bytes) -> None:
    """A failure or a crash leaves the old file or the new one."""
    if path.suffix.lower() in _OTHER_EXTENSIONS:
        raise invalid(f"{str(path)!r} has the extension of another format; a computation's file ends in .muster")
    value = _wire.nested(_values.COMPUTATION, [computation])
    body = b"".join([_HEADER.pack(_MAGIC, _VERSION, 1), _SIZE.pack(_wire.size(value)), *value])
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise invalid(f"cannot replace {str(path)!r}, which is not a regular file")
    temporary = target.with_name(f".muster-{secrets.token_hex(8)}")
    try:
        with temporary.open("xb") as file:
            if target.exists():  # A private file stays private.
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            file.write(body + _CHECKSUM.pack(zlib.crc32(body)))
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
