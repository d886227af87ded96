"""Finding a file's checksum in a published list, as `sha256sum` and its BSD cousins write them."""

import posixpath
import re

_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_GNU = re.compile(r"(?P<digest>[0-9a-fA-F]+)(?:\s+[*?]?(?P<name>.+))?")
_BSD = re.compile(r"\w+ ?\((?P<name>.+)\) ?= ?(?P<digest>[0-9a-fA-F]+)")


def find_checksum(listing: str, path: str) -> str:
    """Such as "sha256:ab12...", for the file at this path of a URL. Raises ValueError."""
    matches = (_BSD.fullmatch(line) or _GNU.fullmatch(line) for line in map(str.strip, listing.splitlines()))
    entries = [
        (posixpath.normpath(match["name"] or "."), match["digest"].lower())
        for match in matches
        if match and len(match["digest"]) in _ALGORITHMS
    ]
    name = posixpath.basename(path)
    # The closest name wins. A list may give a path from where it was made, or no name at all.
    digests = (
        {digest for listed, digest in entries if "/" in listed and path.endswith(f"/{listed}")}
        or {digest for listed, digest in entries if listed == name}
        or {digest for listed, digest in entries if posixpath.basename(listed) == name}
        or {digest for listed, digest in entries if listed in (".", "-")}
    )
    if not digests:
        raise ValueError("its checksum file does not list it")
    strongest = [digest for digest in digests if len(digest) == max(map(len, digests))]
    if len(strongest) > 1:
        raise ValueError("its checksum file lists it with different sums")
    return f"{_ALGORITHMS[len(strongest[0])]}:{strongest[0]}"
