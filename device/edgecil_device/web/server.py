"""A web server on a thread of its own. It is not even loaded until someone connects."""

import logging
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from edgecil_core.errors import EdgecilError

if TYPE_CHECKING:
    from starlette.types import ASGIApp

CLOSING_SECONDS = 1


def bound(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise EdgecilError(f"Cannot serve on {host}, port {port}: {cause}.", "Choose another --port.") from error


@contextmanager
def serving(make_app: Callable[[], "ASGIApp"], listener: socket.socket) -> Iterator[None]:
    (host, port, *_) = listener.getsockname()
    # Accepted connections inherit it. Without it, an answer's second packet waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Closing the one makes the other readable, which both `select` and an event loop can wait for.
    stopper, stopped = socket.socketpair()

    def serve() -> None:
        with stopped:
            if stopped not in select.select([listener, stopped], [], [])[0]:
                from edgecil_device.web.quiet_server import QuietServer

                QuietServer(make_app(), stopped, CLOSING_SECONDS).run([listener])

    (thread := threading.Thread(target=serve, daemon=True)).start()
    logging.getLogger("edgecil").info("The page is at http://%s:%d/", f"[{host}]" if ":" in host else host, port)
    try:
        yield
    finally:
        stopper.close()
        thread.join(2 * CLOSING_SECONDS)
