"""The HTTP server."""

import asyncio
import json
import logging
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from ...verifiers.text import excerpt
from . import limits
from .access import Access
from .answering import Answering
from .client_tools import SampledTurns
from .limits import Refusal
from .question import read_question
from .replies import Envelope, Json, error_body, model_card
from .version import Version

logger = logging.getLogger(__name__)

Current = Callable[[], Awaitable[Version]]

_DRAIN_SECONDS = 30
# The cause may name the server's files, so only its log has it.
_FAILURE = error_body("The server failed to answer. Its log says why.", 500, "internal_error")


class _Routes:
    def __init__(self, name: str, current: Current, access: Access) -> None:
        self._name = name
        self._current = current
        self._access = access
        self._turns = SampledTurns()
        self._started = int(time.time())
        self._requests = 0

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._access.check(request.headers)
            return await handler(request)
        except Refusal as refusal:
            body = error_body(str(refusal), refusal.status, refusal.code, refusal.param)
            headers = {"Retry-After": "1"} if refusal.status == 429 else None
            return web.json_response(body, status=refusal.status, headers=headers)
        except web.HTTPException as error:
            message = "The server has POST /v1/chat/completions, GET /v1/models and GET /health."
            return web.json_response(error_body(message, error.status, "unknown_url"), status=error.status)
        except Exception:
            logger.exception("A request failed.")
            return web.json_response(_FAILURE, status=500)

    async def health(self, _: web.Request) -> web.Response:
        return web.json_response({"version": (await self._current()).name, "requests": self._requests})

    async def models(self, _: web.Request) -> web.Response:
        card = model_card(self._name, await self._current(), self._started)
        return web.json_response({"object": "list", "data": [card]})

    async def model(self, request: web.Request) -> web.Response:
        if request.match_info["name"] != self._name:
            raise Refusal(f"The only model here is {self._name}.", 404, "model_not_found", "model")
        return web.json_response(model_card(self._name, await self._current(), self._started))

    async def chat(self, request: web.Request) -> web.StreamResponse:
        if self._requests >= limits.MAX_REQUESTS:
            raise Refusal(f"{limits.MAX_REQUESTS} requests are in progress. Try again.", 429, "too_many_requests")
        self._requests += 1
        try:
            question = read_question(await _body(request))
            version = await self._current()
            _, pinned, wanted = question.model.removeprefix(self._name).rpartition("@")
            if pinned and wanted != version.name:
                message = f"The version being served is {version.name}, not {excerpt(wanted)}."
                raise Refusal(
                    f"{message} To take whichever it is, ask for {self._name}.", 404, "model_not_found", "model"
                )
            answering, envelope = Answering(version, question, self._turns), Envelope(self._name, version)
            if question.stream:
                return await _stream(request, answering, envelope, question.stream_options.include_usage)
            return web.json_response(envelope.completion(await answering.reply()))
        finally:
            self._requests -= 1


async def _body(request: web.Request) -> Json:
    # A web page cannot send this type without asking first, and is never told yes.
    if request.content_type != "application/json" or "Content-Encoding" in request.headers:
        raise Refusal("Send the body uncompressed, as application/json.", 415, "unsupported_media_type")
    too_large = Refusal(f"The body is over {limits.MAX_BODY_BYTES >> 20} MiB.", 413, "request_too_large")
    if (request.content_length or 0) > limits.MAX_BODY_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            return limits.read_object(await request.read(), "The body")
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except TimeoutError:
        raise Refusal(f"The body did not arrive in {limits.BODY_SECONDS} seconds.", 408, "request_timeout") from None


async def _stream(request: web.Request, answering: Answering, envelope: Envelope, usage: bool) -> web.StreamResponse:
    chunks = [envelope.chunk({"role": "assistant", "content": ""})]
    news = asyncio.Event()

    def hear(part: str, text: str) -> None:
        chunks.append(envelope.chunk({part: text}))
        news.set()

    async def answer() -> None:
        try:
            chunks.extend(envelope.last_chunks(await answering.reply(hear), usage))
        except Exception:
            logger.exception("A request failed.")
            chunks.append(_FAILURE)
        news.set()

    def events() -> bytes:
        text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        chunks.clear()
        news.clear()
        return text.encode()

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
    work = asyncio.create_task(answer())
    try:
        with suppress(ConnectionError):
            await response.prepare(request)
            while not work.done():
                await response.write(events())
                await news.wait()
            await response.write_eof(events() + b"data: [DONE]\n\n")
    finally:
        work.cancel()
    return response


@asynccontextmanager
async def open_http(name: str, current: Current, access: Access, listener: socket.socket) -> AsyncIterator[str]:
    """Gives the base URL for an OpenAI client. `current` is asked once for each request."""
    routes = _Routes(name, current, access)
    app = web.Application(middlewares=[routes.guard], client_max_size=limits.MAX_BODY_BYTES)
    app.router.add_get("/health", routes.health)
    app.router.add_get("/v1/models", routes.models)
    app.router.add_get("/v1/models/{name}", routes.model)
    app.router.add_post("/v1/chat/completions", routes.chat)
    runner = web.AppRunner(
        app, handler_cancellation=True, auto_decompress=False, access_log=None, shutdown_timeout=_DRAIN_SECONDS
    )
    await runner.setup()
    try:
        site = web.SockSite(runner, listener, backlog=1024)
        await site.start()
        yield f"{site.name.rstrip('/')}/v1"
    finally:
        await runner.cleanup()
