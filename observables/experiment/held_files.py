"""The contents of users' files that this process holds in memory, by their digests.

A condition names a user's code, examples and data by the digest of their content. Before it can
use them, a process must `hold` that content, which it reads from beside a sweep file or from a
root. A listing is one more such file, which gives the digest of each of a sweep's `files`.
"""

import hashlib
import json

_HELD: dict[str, bytes] = {}


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def hold(content: bytes) -> str:
    """Keep a file's content in this process, and return the digest by which `held` finds it."""
    digest = digest_of(content)
    _HELD[digest] = content
    return digest


def held(digest: str) -> bytes:
    return _HELD[digest]


def is_held(digest: str) -> bool:
    return digest in _HELD


def hold_listing(contents: dict[str, bytes]) -> str:
    """Hold some named files and a listing of them, and return the listing's digest."""
    digests = {name: hold(content) for name, content in contents.items()}
    return hold(json.dumps(digests, sort_keys=True).encode())


def listing(digest: str) -> dict[str, str]:
    """Return the digest of each file in a held listing, by name. An empty digest lists nothing."""
    return json.loads(held(digest)) if digest else {}
