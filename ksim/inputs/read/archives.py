"""Gzipped files and tar archives, such as support bundles."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Callable, Iterator

UNPACKED_BYTES = 2**30
"""The limit for all the gzipped files of one input together."""

_CHUNK = 2**22


def is_gzipped(data: bytes) -> bool:
    return data.startswith(b"\x1f\x8b")


def gunzip(data: bytes, room: int = UNPACKED_BYTES) -> bytes:
    """Measure before unpacking, so that a file past the limit never takes up memory."""
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            while chunk := stream.read(_CHUNK):
                if (room := room - len(chunk)) < 0:
                    raise ValueError(
                        f"it unpacks to over {UNPACKED_BYTES // 2**30} GiB, which is the limit for "
                        "the gzipped files of an input. If it is meant to be so large, unpack it first."
                    )
            stream.seek(0)
            return stream.read()
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"its gzip data is damaged or cut short ({error}). Copy it again.") from None


def tar_members(data: bytes, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each plain file. Nothing is written to disk, and no link is followed."""
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for member in archive:
                plain = member.isfile() and not member.issparse()
                if plain and wanted(member.name) and (content := archive.extractfile(member)):
                    yield member.name, content.read()
    except tarfile.TarError as error:
        raise ValueError(f"this is not a whole tar archive ({error}). Copy it again.") from None
