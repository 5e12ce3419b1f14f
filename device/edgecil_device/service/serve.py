"""The service behind its web server."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn

from edgecil_core.errors import EdgecilError
from edgecil_core.types import PathLike
from edgecil_device.event import Event
from edgecil_device.service import systemd
from edgecil_device.service.config import WebSettings, read_config
from edgecil_device.service.service import Service
from edgecil_device.service.web.api import Api

_CLOSING_SECONDS = 1


def serve(config: PathLike | None = None, *, on_event: Callable[[Event], None] | None = None, **options: Any) -> None:
    """Serves until it is interrupted. `options` are those of `edgecil serve`, and go before the file's settings."""
    service = Service(read_config(config, **options), on_event)
    with suppress(KeyboardInterrupt), _bound(service.config.web) as listener, service, _web(service, listener):
        systemd.notify("READY=1")
        service.ended.wait()
    if service.fault:
        raise EdgecilError(f"The service has stopped. {service.fault}", "Start it again.")


def _bound(web: WebSettings) -> socket.socket:
    try:
        return socket.create_server((web.host, web.port), family=socket.AF_INET6 if ":" in web.host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise EdgecilError(
            f"Cannot serve on {web.host}, port {web.port}: {cause}.", "Choose another --port."
        ) from error


@contextmanager
def _web(service: Service, listener: socket.socket) -> Iterator[None]:
    settings = uvicorn.Config(
        Api(service).app(),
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
