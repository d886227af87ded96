"""A synchronous client of the HTTP API. Every command imports it, so it imports little."""

import contextlib
import http.client
import os
import socket
import ssl
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

import orjson

from rpc.auth.admin_socket import short_name

DEFAULT_ADDRESS = "http://127.0.0.1:4646"
CONNECT_TIMEOUT_S = 5.0
REPLY_TIMEOUT_S = 30.0
# What a node answers may have to cross a slow link, several times.
_NODE_REPLY_FACTOR = 4
_CHUNK_BYTES = 64 * 1024
# OpenSSL's codes for a certificate that is self-signed, or whose issuer is not among those trusted.
_UNKNOWN_ISSUER = (18, 19, 20)

Params = Mapping[str, object]


class ApiError(Exception):
    """A request failed. The status is 0 where the agent gave none."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.message, self.status = message, status

    def __str__(self) -> str:
        return f"{self.message} (HTTP {self.status})" if self.status else self.message


class UnreachableError(ApiError):
    """No connection was made, so nothing was done."""


class NoReplyError(ApiError):
    """The request was sent and no whole reply came: it may or may not have been carried out."""


class Tls(NamedTuple):
    ca_cert: str = ""
    client_cert: str = ""
    client_key: str = ""
    server_name: str = ""
    skip_verify: bool = False
    ca_path: str = ""

    def context(self) -> ssl.SSLContext:
        try:
            files = self._ca_files()
            context = ssl.create_default_context(cafile=files[0] if files else None)
            for file in files[1:]:
                context.load_verify_locations(file)
        except OSError as error:
            where = self.ca_cert or f"in {self.ca_path}"
            raise ApiError(f"cannot read the CA certificate {where}: {_cause(error)}") from None
        try:
            if self.client_cert:
                context.load_cert_chain(self.client_cert, self.client_key or None)
        except OSError as error:
            raise ApiError(f"cannot read {self.client_cert} with its key: {_cause(error)}") from None
        if self.skip_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def _ca_files(self) -> list[str]:
        """OpenSSL's own way with a folder finds only files that are named by their hash."""
        if self.ca_cert or not self.ca_path:
            return [self.ca_cert] if self.ca_cert else []
        with os.scandir(self.ca_path) as entries:
            if files := sorted(entry.path for entry in entries if entry.is_file()):
                return files
        raise OSError("the folder has no files")


class Reply:
    def __init__(self, body: bytes, headers: http.client.HTTPMessage) -> None:
        self.body, self.headers = body, headers

    @property
    def index(self) -> int:
        return int(self.headers.get("X-Nomad-Index", 0))

    def json(self) -> Any:
        try:
            return orjson.loads(self.body) if self.body.strip() else None
        except orjson.JSONDecodeError:
            raise ApiError("the reply is not JSON: is a moorage agent at this address?") from None


def setting(name: str, environ: Mapping[str, str] = os.environ) -> str:
    """MOORAGE_NAME, or else NOMAD_NAME."""
    return environ.get(f"MOORAGE_{name}") or environ.get(f"NOMAD_{name}", "")


def segment(name: str) -> str:
    """A user's name for something, as one segment of a path."""
    return quote(name, safe="", errors="surrogateescape")


class ApiClient:
    """Paths begin with /v1. Each request has its own connection, so threads may share a client."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str = "",
        tls: Tls | None = None,
        timeout_s: float = REPLY_TIMEOUT_S,
        params: Params | None = None,
    ) -> None:
        self.tls = tls or Tls()
        # A node's admin socket, or "".
        self.socket_path = address.removeprefix("unix://") if address.startswith("unix://") else ""
        if self.socket_path:
            address = "http://localhost"
        elif "://" not in address:
            address = f"{'https' if any(self.tls) else 'http'}://{address}"
        try:
            url = urlsplit(address)
            self._host, self._port = url.hostname or "", url.port
            if url.scheme not in ("http", "https") or not self._host or not address.isprintable():
                raise ValueError(address)
            http.client.HTTPConnection(self._host.encode("idna").decode(), 1)
        except (ValueError, http.client.InvalidURL):
            raise ApiError(f"{address!r} is not an address like {DEFAULT_ADDRESS}") from None
        if not (token.isascii() and token.isprintable()):
            raise ApiError("the token holds characters that no token has")
        self.address, self.timeout_s = address.rstrip("/"), timeout_s
        self.headers = {"X-Nomad-Token": token} if token else {}
        self.ssl_context = self.tls.context() if url.scheme == "https" else None
        self._base_path, self._params = quote(url.path.rstrip("/"), safe="/%"), dict(params or {})
        # Set once any reply was a cut-off node's own view of things.
        self.saw_local_view = False

    @property
    def namespace(self) -> object:
        return self._params.get("namespace")

    def enter(self, namespace: str | None) -> None:
        """Ask in this namespace from now on. None changes nothing."""
        if namespace:
            self._params["namespace"] = namespace

    def get(self, path: str, /, **params: object) -> Any:
        return self.request("GET", path, params=params).json()

    def put(self, path: str, /, body: object = None, **params: object) -> Any:
        return self.request("PUT", path, body, params=params).json()

    def delete(self, path: str, /, **params: object) -> Any:
        return self.request("DELETE", path, params=params).json()

    def wait(self, path: str, /, index: int, wait_s: float = 10, **params: object) -> tuple[Any, int]:
        """A blocking query: the value and its index, once that has passed `index` or `wait_s` is over."""
        params |= {"index": index, "wait": f"{round(wait_s * 1000)}ms"}
        reply = self.request("GET", path, params=params, timeout_s=wait_s + self.timeout_s)
        return reply.json(), reply.index

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Params | None = None,
        headers: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
    ) -> Reply:
        """A body of bytes, or an iterator of them, goes as it is; any other goes as JSON."""
        try:
            with self.open(method, path, body, params=params, headers=headers, timeout_s=timeout_s) as reply:
                return Reply(b"".join(self.chunks(reply)), reply.headers)
        except NoReplyError as error:
            if method == "GET":
                raise
            raise NoReplyError(f"{error}; the request may or may not have been carried out") from None

    def stream(self, path: str, /, **params: object) -> Iterator[bytes]:
        """The body of a reply that may never end, in pieces as they come."""
        with self.open("GET", path, params=params) as response:
            yield from self.chunks(response)

    def chunks(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        with self._awaiting_reply():
            while chunk := response.read1(_CHUNK_BYTES):
                yield chunk
            if response.length:
                raise http.client.IncompleteRead(b"")

    @contextlib.contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Params | None = None,
        headers: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        """A successful response whose body is still to be read, with `chunks`."""
        sent_headers = {**self.headers, **(headers or {})}
        payload: bytes | Iterable[bytes] | None
        if body is None or isinstance(body, bytes | Iterator):
            payload = body
        else:
            payload, sent_headers["Content-Type"] = _encode(body), "application/json"
        target = self._base_path + path + self.query(params or {})
        usual_s = self.timeout_s * (_NODE_REPLY_FACTOR if path.startswith("/v1/client/") else 1)
        with contextlib.closing(self._connect(timeout_s or usual_s)) as connection:
            with self._awaiting_reply():
                # An agent may refuse a large body before it has all been sent; its reply says why.
                with contextlib.suppress(BrokenPipeError):
                    connection.request(method, target, payload, sent_headers)
                response = connection.getresponse()
                if response.status not in (200, 204):
                    text = response.read(_CHUNK_BYTES).decode(errors="replace").strip()
                    raise ApiError(text or response.reason, response.status)
            self.saw_local_view |= "X-Moorage-Local-View" in response.headers
            with response:
                yield response

    def query(self, params: Params) -> str:
        """Parameters that are None are left out; a list repeats its parameter."""
        pairs = {
            name: str(value).lower() if isinstance(value, bool) else value
            for name, value in {**self._params, **params}.items()
            if value is not None
        }
        return "?" + urlencode(pairs, doseq=True, errors="surrogateescape") if pairs else ""

    def _connect(self, timeout_s: float) -> http.client.HTTPConnection:
        port = self._port or (443 if self.ssl_context else 80)
        connection = http.client.HTTPConnection(self._host, port, min(timeout_s, CONNECT_TIMEOUT_S))
        try:
            if self.socket_path:
                connection.sock = socket.socket(socket.AF_UNIX)
                with short_name(self.socket_path) as name:
                    connection.sock.connect(name)
            else:
                connection.connect()
            if self.ssl_context:
                name = self.tls.server_name or self._host
                connection.sock = self.ssl_context.wrap_socket(connection.sock, server_hostname=name)
        except OSError as error:
            connection.close()
            raise UnreachableError(
                f"cannot reach {self.socket_path or self.address}: {_cause(error)}"
            ) from None
        connection.sock.settimeout(timeout_s)
        return connection

    @contextlib.contextmanager
    def _awaiting_reply(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # That is how a port with TLS takes a request in the clear.
            hung_up = isinstance(error, http.client.RemoteDisconnected) and self.address.startswith("http:")
            hint = "; if it has TLS, use https://" if hung_up else ""
            raise NoReplyError(f"no reply from {self.address}: {_cause(error)}{hint}") from None
        except http.client.IncompleteRead:
            raise NoReplyError(f"the reply from {self.address} broke off") from None
        except http.client.HTTPException:
            raise NoReplyError(f"the reply from {self.address} is not HTTP") from None


def _encode(body: object) -> bytes:
    try:
        return orjson.dumps(body)
    except orjson.JSONEncodeError as error:
        raise ApiError(f"the request cannot be sent as JSON: {error}") from None


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError) and error.verify_code in _UNKNOWN_ISSUER:
        return "its certificate is from an unknown CA; NOMAD_CACERT or -ca-cert names the cluster's"
    if isinstance(error, ssl.SSLError) and error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "it does not speak TLS; try http://"
    if isinstance(error, ssl.SSLError):
        return str(getattr(error, "verify_message", None) or error.reason or error).lower().replace("_", " ")
    return (error.strerror or str(error)).lower()
