"""Plain functions as the routes of a JSON API."""

import mimetypes
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any

import msgspec
from anyio import from_thread
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from edgecil_core.errors import EdgecilError, StateError
from edgecil_core.types import Buffer
from edgecil_device.web.guard import PAGE_FILES

MAX_REQUEST_BYTES = 256_000


class _TooLarge(EdgecilError):
    pass


class Body(msgspec.Struct, forbid_unknown_fields=True):
    pass


def page_routes(package: str) -> list[Route]:
    """For the files in its folder `page`."""
    return [route("GET", path, partial(_page_file, package, name)) for path, name in PAGE_FILES.items()]


def route(method: str, path: str, handler: Callable[[Request], object]) -> Route:
    """`handler` runs on a thread of the pool, and returns a response, or what to send as JSON."""

    async def endpoint(request: Request) -> Response:
        try:
            result = await run_in_threadpool(handler, request)
        except EdgecilError as error:
            code = 413 if isinstance(error, _TooLarge) else 507 if isinstance(error, StateError) else 400
            return respond({"error": str(error)}, code)
        return result if isinstance(result, Response) else respond({} if result is None else result)

    return Route(path, endpoint, methods=[method])


def respond(content: object, code: int = 200) -> Response:
    return Response(msgspec.json.encode(content), code, media_type="application/json")


def _page_file(package: str, name: str, _: Request) -> Response:
    return Response(files(package).joinpath("page", name).read_bytes(), media_type=mimetypes.guess_type(name)[0])


def json_body(request: Request, body_type: Any) -> Any:
    try:
        return msgspec.json.decode(read_body(request, MAX_REQUEST_BYTES) or b"{}", type=body_type)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise EdgecilError(f"The request cannot be used: {error}.", "docs/http.md describes it.") from error


def read_body(request: Request, most_bytes: int) -> Buffer:
    async def read() -> Buffer:
        body = bytearray()
        with suppress(ClientDisconnect):
            async for block in request.stream():
                body += block
                if len(body) > most_bytes:
                    raise _TooLarge(f"The request is larger than its limit of {most_bytes:,} bytes.")
        return body

    return from_thread.run(read)
