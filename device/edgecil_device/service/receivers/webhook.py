"""Events as POSTs to an address."""

from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

import msgspec

from edgecil_core.types import Seconds
from edgecil_device.event import Event
from edgecil_device.service.config import WebhookSettings
from edgecil_device.service.receivers.outbox import Undeliverable
from edgecil_device.tls import describe_failure, tls_context

WEBHOOK_SECONDS: Seconds = 10
_WORTH_ANOTHER_TRY = (408, 425, 429, 502, 503, 504)
# A server that fails on one event every time must not keep the later ones from it.
_TRIES_AFTER_SERVER_ERROR = 5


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

    def post(self, event: Event) -> None:
        try:
            self._opener.open(
                Request(self._url, msgspec.json.encode(event.fields()), self._headers), timeout=WEBHOOK_SECONDS
            ).close()
        except HTTPError as error:
            error.close()
            if error.code not in _WORTH_ANOTHER_TRY:
                self._server_errors += 1
            has_tries_left = error.code >= 500 and self._server_errors < _TRIES_AFTER_SERVER_ERROR
            if error.code in _WORTH_ANOTHER_TRY or has_tries_left:
                raise OSError(f"it answers {error.code}") from None
            self._server_errors = 0
            raise Undeliverable(f"it answers {error.code}") from None
        except URLError as error:
            raise OSError(describe_failure(error.reason)) from None
        except HTTPException as error:
            raise OSError(f"its answer is not HTTP ({type(error).__name__})") from None
        self._server_errors = 0
