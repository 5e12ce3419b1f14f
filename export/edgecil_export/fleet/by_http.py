"""Reaches each device's own web server. The signature stands in for the device's token."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

import msgspec

from edgecil_core import defaults
from edgecil_core.errors import EdgecilError
from edgecil_core.formats import signing
from edgecil_core.formats.update import Terms, Update, make_update
from edgecil_core.types import PathLike, Seconds
from edgecil_device.service.web.paths import OFFER_HEADER, UPDATE_PATH
from edgecil_device.tls import describe_failure, tls_context
from edgecil_device.updates.report import Report
from edgecil_export.fleet.route import Outcome

AT_ONCE = 16
_CONNECT_SECONDS: Seconds = 5
_MOST_ANSWER_BYTES = 1_000_000


class HttpRoute:
    def __init__(self, hosts: Sequence[str], key: PathLike | None, timeout: Seconds, ca_file: str | None) -> None:
        if any("@" in host or "?" in host for host in hosts):
            raise EdgecilError("A device's address has more than a host and a port.", "Write HOST or HOST:PORT.")
        self._hosts = list(dict.fromkeys(hosts))
        self._key = key
        self._timeout = timeout
        self._tls = tls_context(ca_file)

    def reports(self) -> dict[str, Report]:
        question = make_update("status", "", "", b"", signing.require_key(self._key))
        answers = dict(self._post_all(question, self._hosts))
        return {
            host: Report(host, problem=answer, online=False) if isinstance(answer := answers[host], str) else answer
            for host in self._hosts
        }

    def offered(self) -> list[Terms]:
        return []

    def send(self, update: Update, devices: Collection[str] | None, spared: Collection[str] = ()) -> Iterator[Outcome]:
        hosts = [host for host in (self._hosts if devices is None else devices) if host not in spared]
        for host, answer in self._post_all(update, hosts):
            yield (
                Outcome(host, "failed", answer)
                if isinstance(answer, str)
                else Outcome(host, "done", None, answer.revision)
            )

    def withdraw(self, revision: int) -> None:
        """Nothing waits on this route."""

    def _post_all(self, update: Update, hosts: Collection[str]) -> Iterator[tuple[str, Report | str]]:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            posts = {pool.submit(self._post, update, host): host for host in hosts}
            yield from ((posts[post], post.result()) for post in as_completed(posts))

    def _post(self, update: Update, host: str) -> Report | str:
        """The device's report, or why there is none."""
        try:
            address = urlsplit(host if "://" in host else f"//{host}")
            name, port = address.hostname or "", address.port
            if address.scheme == "https":
                connection: HTTPConnection = HTTPSConnection(name, port, timeout=_CONNECT_SECONDS, context=self._tls)
            else:
                connection = HTTPConnection(name, port or defaults.PORT, timeout=_CONNECT_SECONDS)
            with closing(connection):
                connection.connect()
                connection.sock.settimeout(self._timeout)
                connection.request("POST", UPDATE_PATH, update.body, {OFFER_HEADER: update.offer.to_text()})
                answer = (response := connection.getresponse()).read(_MOST_ANSWER_BYTES)
            if response.status == 200:
                return msgspec.json.decode(answer, type=Report)
            return msgspec.json.decode(answer, type=dict[str, str])["error"]
        except OSError as error:
            return f"It cannot be reached: {describe_failure(error)}. Check that `edgecil serve` runs, and its `host`."
        except (HTTPException, msgspec.DecodeError, KeyError, ValueError):
            return "It is not the address of an edgecil device."
