"""Plain functions as the routes of a JSON API."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import msgspec
from anyio import from_thread
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from edgecil_core.errors import EdgecilError, StateError
from edgecil_core.types import Buffer
from edgecil_device.web.guard import Guard

MAX_REQUEST_BYTES = 256_000
# A browser refuses a module of the wrong type, which is what some systems' own tables give.
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


class _TooLarge(EdgecilError):
    pass


class Missing(EdgecilError):
    pass


_CODES = {_TooLarge: 413, Missing: 404}


class Body(msgspec.Struct, forbid_unknown_fields=True):
    pass


def application(package: str, routes: list[Route], token: str | None = None, signed_path: str | None = None) -> ASGIApp:
    """The routes, and the files in the package's folder `page`, behind the guard."""
    folders = (files(name).joinpath("page") for name in (__package__, package))
    page = {f"/{file.name}": file for folder in folders for file in folder.iterdir()}
    page["/"] = page.pop("/index.html")
    page_routes = [route("GET", path, partial(_page_file, file)) for path, file in page.items()]
    handlers = {HTTPException: _no_such_route, Exception: _fault}
    return Guard(Starlette(routes=routes + page_routes, exception_handlers=handlers), page, token, signed_path)


def route(
    method: str,
    path: str,
    handler: Callable[[Request], object],
    word_error: Callable[[EdgecilError], str] = EdgecilError.for_a_page,
) -> Route:
    """`handler` runs on a thread of the pool, and returns a response, or what to send as JSON."""

    async def endpoint(request: Request) -> Response:
        try:
            result = await run_in_threadpool(handler, request)
        except EdgecilError as error:
            code = 507 if isinstance(error, StateError) else _CODES.get(type(error), 400)
            return respond({"error": word_error(error)}, code)
        return result if isinstance(result, Response) else respond({} if result is None else result)

    return Route(path, endpoint, methods=[method])


def respond(content: object, code: int = 200) -> Response:
    return Response(msgspec.json.encode(content), code, media_type="application/json")


def _page_file(file: Traversable, _: Request) -> Response:
    return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.name.rpartition(".")[2]])


def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    text = f"There is no {request.method} {request.url.path}. docs/http.md lists the requests."
    response = respond({"error": text}, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _fault(request: Request, error: Exception) -> Response:
    logging.getLogger("edgecil").error("%s %s failed: %r", request.method, request.url.path, error)
    return respond({"error": "The device met a fault of its own. Its log has the cause."}, 500)


def query(request: Request, query_type: Any) -> Any:
    try:
        return msgspec.convert(dict(request.query_params), query_type, strict=False)
    except msgspec.ValidationError as error:
        raise EdgecilError(f"The request cannot be used: {error}.", "docs/http.md describes it.") from error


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
