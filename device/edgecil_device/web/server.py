"""A web server on a thread of its own."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from edgecil_core.errors import EdgecilError

_CLOSING_SECONDS = 1


def bound(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise EdgecilError(f"Cannot serve on {host}, port {port}: {cause}.", "Choose another --port.") from error


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    settings = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="critical",
        proxy_headers=False,
        timeout_graceful_shutdown=_CLOSING_SECONDS,
    )
    server = uvicorn.Server(settings)
    (host, port, *_) = listener.getsockname()
    # Accepted connections inherit it. Without it, an answer's second packet waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
    logging.getLogger("edgecil").info("The page is at http://%s:%d/", f"[{host}]" if ":" in host else host, port)
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(2 * _CLOSING_SECONDS)
