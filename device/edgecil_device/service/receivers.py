"""The event log and the webhook."""

from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

import msgspec

from edgecil.core.units import Seconds
from edgecil_device.service.channel import Notice
from edgecil_device.service.config import WebhookSettings
from edgecil_device.service.outbox import Undeliverable
from edgecil_device.tls import describe_failure, tls_context

WEBHOOK_SECONDS: Seconds = 10
_TAIL_BYTES = 20_000
_WORTH_ANOTHER_TRY = (408, 425, 429, 502, 503, 504)
# A server that fails on one event every time must not keep the later ones from it.
_TRIES_AFTER_SERVER_ERROR = 5


class EventLog:
    """JSON Lines. The file and the one before it, which ends in .1, together stay under `most_bytes`."""

    def __init__(self, path: Path, most_bytes: float) -> None:
        self._path, self._half = path, most_bytes / 2

    def latest(self) -> Iterator[Notice]:
        """From the end of the file, as far as that can be read."""
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(max(self._path.stat().st_size - _TAIL_BYTES, 0))
            for line in file.read(_TAIL_BYTES).splitlines():
                with suppress(msgspec.DecodeError, ValueError):
                    yield msgspec.json.decode(line, type=Notice)

    def write(self, notice: Notice) -> None:
        line = msgspec.json.encode(notice) + b"\n"
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if self._path.is_file() and self._path.stat().st_size + len(line) > self._half:
            self._path.replace(f"{self._path}.1")
        with self._path.open("ab", buffering=0) as file:
            if (written := file.write(line)) < len(line):
                file.truncate(file.tell() - written)
                raise OSError(f"the disk of {self._path} is full")


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow one as a GET, without the event."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Webhook:
    """Its address is a secret, and never appears in a message."""

    def __init__(self, settings: WebhookSettings) -> None:
        self._url, self._server_errors = settings.url, 0
        self._opener = build_opener(_NoRedirects, HTTPSHandler(context=tls_context(settings.ca_file)))
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {settings.token}"} if settings.token else {}

    def post(self, notice: Notice) -> None:
        try:
            self._opener.open(
                Request(self._url, msgspec.json.encode(notice), self._headers), timeout=WEBHOOK_SECONDS
            ).close()
        except HTTPError as error:
            error.close()
            self._server_errors += error.code not in _WORTH_ANOTHER_TRY
            if error.code in _WORTH_ANOTHER_TRY or (
                error.code >= 500 and self._server_errors < _TRIES_AFTER_SERVER_ERROR
            ):
                raise OSError(f"it answers {error.code}") from None
            self._server_errors = 0
            raise Undeliverable(f"it answers {error.code}") from None
        except URLError as error:
            raise OSError(describe_failure(error.reason)) from None
        except HTTPException as error:
            raise OSError(f"its answer is not HTTP ({type(error).__name__})") from None
        self._server_errors = 0
