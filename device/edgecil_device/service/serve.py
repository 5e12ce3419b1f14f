"""The service behind its web server."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from edgecil_core.errors import EdgecilError
from edgecil_core.types import PathLike
from edgecil_device.event import Event
from edgecil_device.service import systemd
from edgecil_device.service.config import read_config
from edgecil_device.service.service import Service
from edgecil_device.web.server import bound, serving

if TYPE_CHECKING:
    from starlette.types import ASGIApp


def serve(config: PathLike | None = None, *, on_event: Callable[[Event], None] | None = None, **options: Any) -> None:
    """Serves until it is interrupted. `options` are those of `edgecil serve`, and override the file."""
    service = Service(read_config(config, **options), on_event)
    web = service.config.web
    with (
        suppress(KeyboardInterrupt),
        bound(web.host, web.port) as listener,
        service,
        serving(partial(_app, service), listener),
    ):
        systemd.notify("READY=1")
        service.ended.wait()
    if service.fault:
        raise EdgecilError(f"The service has stopped. {service.fault}", "Start it again.")


def _app(service: Service) -> "ASGIApp":
    from edgecil_device.service.web.api import Api

    return Api(service).app()
