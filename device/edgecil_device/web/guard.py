"""Keeps other websites, and anyone without the token, away from the API."""

import hmac
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edgecil_device.web.loopback import is_loopback

_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' data:; media-src blob:; frame-ancestors 'none'; base-uri 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "cache-control": "no-store",
}


class Guard:
    """`page_paths` hold nothing of the user's. `signed_path` takes requests that prove themselves, without a token."""

    def __init__(self, app: ASGIApp, page_paths: Collection[str], token: str | None, signed_path: str | None) -> None:
        self._app, self._page_paths = app, page_paths
        self._token, self._signed_path = token, signed_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *Headers(_HEADERS).raw]
            await send(message)

        refusal = self._refusal(scope["path"], Headers(scope=scope))
        await (JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self._app)(
            scope, receive, send_with_headers
        )

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
        host = headers.get("host", "")
        # A website can point its own name at 127.0.0.1, and is then no longer "another" to the browser.
        if not self._token and not is_loopback(_name_in(host)):
            return 403, "With no token, the device answers only to localhost."
        if path in self._page_paths:
            return None
        own_page = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        if not own_page or headers.get("origin", f"//{host}").partition("//")[2] != host:
            return 403, "Another website may not use this device."
        given = headers.get("authorization", "").encode("latin-1")
        wanted = f"Bearer {self._token}".encode()
        if self._token and path != self._signed_path and not hmac.compare_digest(given, wanted):
            return 401, "The token is missing or wrong."
        return None


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
