"""An artifact's source, where it names a git repository."""

import base64
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from jobspec.errors import quote

GIT_OPTIONS = ("ref", "depth", "sshkey")
_HOSTED = ("github.com/", "gitlab.com/", "bitbucket.org/")
_SCP_STYLE = re.compile(r"\w[\w.-]*@\w[\w.-]*:[^-\s][^\s]*")
# Neither a user nor a host can begin with a dash, which ssh would take for an option.
_URL = re.compile(r"(?:https?|ssh|git)://(?:[^-/@\s][^/@\s]*@)?[\w\[][\w.:\[\]-]*/\S*")
_REF = re.compile(r"(?!-)[^\s:?*\[\\]{0,255}")


class GitSource(NamedTuple):
    url: str
    # The one folder of the repository that is wanted, or the one file.
    within: str = ""
    ref: str = ""
    depth: int = 0
    ssh_key: bytes = b""


def is_git(source: str) -> bool:
    return source.startswith(("git::", "git://", "git@", *_HOSTED))


def read_git_source(source: str, given: Mapping[str, str], *, is_file: bool = False) -> GitSource:
    """Raises ValueError, which never quotes the source or the key: they may be secret."""
    address, _, query = source.removeprefix("git::").partition("?")
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    options = {name: unquote(value) for name, _, value in pairs} | dict(given)
    if unknown := [name for name in options if name not in GIT_OPTIONS]:
        raise ValueError(f"git takes the options ref, depth and sshkey, not {quote(unknown[0])}")
    url, within = _split(address)
    if is_file and not within:
        url, _, within = url.rpartition("/")
    if not url.isprintable() or not (_URL.fullmatch(url) or _SCP_STYLE.fullmatch(url)):
        raise ValueError("a git source is an http, https, ssh or git URL, or of the form git@host:path")
    ref, depth = options.get("ref", ""), options.get("depth") or "0"
    if not (ref.isprintable() and _REF.fullmatch(ref)):
        raise ValueError(f"the ref {quote(ref)} is not a branch, a tag or a commit")
    if not re.fullmatch(r"[0-9]{1,9}", depth):
        raise ValueError(f"the depth {quote(depth)} is not a whole number")
    try:
        key = base64.b64decode("".join(options.get("sshkey", "").split()), validate=True)
    except ValueError:
        raise ValueError("the sshkey must be a private key in base64") from None
    return GitSource(url, unquote(within), ref, int(depth), key)


def _split(address: str) -> tuple[str, str]:
    scheme, separator, rest = address.partition("://") if "://" in address else ("", "", address)
    repository, _, within = rest.partition("//")
    if scheme or not repository.startswith(_HOSTED):
        return scheme + separator + repository, within
    # "github.com/owner/name/folder"
    names = repository.split("/")
    return f"https://{'/'.join(names[:3]).removesuffix('.git')}.git", "/".join(
        filter(None, [*names[3:], within])
    )
