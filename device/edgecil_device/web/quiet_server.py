"""uvicorn, without the ten wakings a second by which it keeps a `date` header fresh and looks for its end."""

import asyncio
import socket

import uvicorn
from starlette.types import ASGIApp


class QuietServer(uvicorn.Server):
    """It ends when `stopped` becomes readable."""

    def __init__(self, app: ASGIApp, stopped: socket.socket, closing_seconds: int) -> None:
        settings = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",
            proxy_headers=False,
            timeout_graceful_shutdown=closing_seconds,
        )
        super().__init__(settings)
        self._stopped = stopped

    async def main_loop(self) -> None:
        self._stopped.setblocking(False)
        await asyncio.get_running_loop().sock_recv(self._stopped, 1)
