"""SHA-1 for git's ids and checksums, without loading OpenSSL for a few small files.

`hashlib` is several times faster than Python's own `_sha1`, but importing it takes as long as that
needs for a megabyte. So it takes over only once a process has hashed so much.
"""

_FEW_BYTES = 1 << 20
_hashed_bytes = 0

try:
    from _sha1 import sha1 as _own_sha1  # type: ignore[import-not-found]
except ImportError:  # some distributions build Python without it
    _own_sha1 = None


def sha1(*parts: bytes) -> bytes:
    """Return the digest of the parts, one after another."""
    global _hashed_bytes
    _hashed_bytes += sum(map(len, parts))
    if _own_sha1 and _hashed_bytes <= _FEW_BYTES:
        digest = _own_sha1()
    else:
        import hashlib

        digest = hashlib.sha1(usedforsecurity=False)
    for part in parts:
        digest.update(part)
    return bytes(digest.digest())


def blob_id(data: bytes) -> str:
    """Return the id that git gives to a blob with this content."""
    return sha1(b"blob %d\0" % len(data), data).hex()
