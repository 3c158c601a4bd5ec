"""Keys, and all that someone who can read a Redis would see."""

import base64
import contextlib
import re

import zstandard
from pydantic import SecretStr

from tests.support.backoffice import READERS
from tests.support.waiting import until
from toolq.core.cipher import read_keys

OLD, NEW, OTHER = (base64.b64encode(bytes([n]) * 16 + b"0123456789abcdef").decode() for n in (1, 2, 3))


def id_of(key):
    return next(iter(read_keys(key)))


def keys(*each):
    """As keywords for `App`, `configure` and `Rig.copy`."""
    return {"encryption_keys": SecretStr(",".join(each))}


def _flat(value):
    if isinstance(value, dict | set):
        value = sorted(value.items() if isinstance(value, dict) else value)
    if isinstance(value, list | tuple):
        return b"\n".join(map(_flat, value))
    return value if isinstance(value, bytes) else b""


def dump(client, pattern="*"):
    """Every key and value. A snapshot file would hide some, since Redis compresses it."""
    return _flat({key: READERS[client.type(key)](client, key) for key in client.scan_iter(pattern, 5000)})


def append_only_file(server):
    return b"".join(path.read_bytes() for path in sorted(server.directory.glob("appendonlydir/*")))


async def rewrite_append_only_file(server):
    server.client.config_set("aof-use-rdb-preamble", "no")  # which is compressed
    before = server.client.info()["aof_rewrites"]
    server.client.bgrewriteaof()

    def is_done():
        info = server.client.info()
        has_old_files = len(list(server.directory.glob("appendonlydir/*.aof"))) > 2
        return info["aof_rewrites"] > before and not (info["aof_rewrite_in_progress"] or has_old_files)

    await until(is_done)


def decompressed(data):
    """With whatever in it was only compressed."""
    parts = [data]
    for frame in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
        with contextlib.suppress(zstandard.ZstdError):
            parts.append(
                zstandard.ZstdDecompressor().decompressobj().decompress(memoryview(data)[frame.start() :])
            )
    return b"\n".join(parts)
