"""The routes. Each parses a request, submits its jobs to the worker, and formats their events."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from tercet.serve import adapters, requests, views
from tercet.serve.access_control import AccessControl
from tercet.serve.cache_isolation import CacheIsolation
from tercet.serve.completion_format import CompletionBuilder
from tercet.serve.dispatch import Dispatcher, StreamEncoder
from tercet.serve.embeddings import EmbeddingJob
from tercet.serve.errors import ApiError, to_api_error
from tercet.serve.generation import GenerationJob, create_completion_jobs, create_reply_jobs
from tercet.serve.registry import ModelRegistry
from tercet.serve.response_format import ResponseBuilder
from tercet.serve.settings import MAX_BODY_BYTES
from tercet.serve.static_files import FILES_BY_PATH, HEADERS, handle_static_file
from tercet.serve.worker import Job

type Handler = Callable[[Request], Awaitable[Response]]


class Api:
    def __init__(self, registry: ModelRegistry, dispatcher: Dispatcher, access_control: AccessControl) -> None:
        self.registry, self.dispatcher, self.access_control = registry, dispatcher, access_control
        self.cache_isolation = CacheIsolation()
        post_handlers = {
            adapters.CHAT: self.handle_chat,
            adapters.RESPONSES: self.handle_response,
            adapters.COMPLETIONS: self.handle_completion,
            adapters.EMBEDDINGS: self.handle_embeddings,
            adapters.THINK: self.handle_think,
            adapters.WORDS: self.handle_words,
        }
        get_handlers = {
            "/v1/models": self.handle_models,
            "/v1/models/{name}": self.handle_models,
            "/api/report/{name}": self.handle_report,
        }
        static_handlers = {path: functools.partial(handle_static_file, path) for path in FILES_BY_PATH}
        routes = [
            *(Route(path, self._wrap_handler(handler), methods=["POST"]) for path, handler in post_handlers.items()),
            *(Route(path, self._wrap_handler(handler)) for path, handler in get_handlers.items()),
            *(Route(path, self._wrap_handler(handler, False)) for path, handler in static_handlers.items()),
        ]
        self.app = Starlette(routes=routes, exception_handlers={HTTPException: _handle_unknown_route})

    async def handle_models(self, request: Request) -> Response:
        if name := request.path_params.get("name"):
            return _build_json_response(self._build_card(self.registry.get_model(name), request))
        cards = [self._build_card(model, request) for model in self.registry.models.values()]
        return _build_json_response({"object": "list", "data": cards})

    async def handle_report(self, request: Request) -> Response:
        model = self.registry.get_model(request.path_params["name"])
        if model.report_file is None or not model.report_file.is_file():
            raise ApiError(f"'{model.name}' has no report. Train a bot to get one.", None, 404, "report_not_found")
        self.access_control.check_chat_access(request.headers)
        return _build_json_response({"html": model.report_file.read_text("utf-8", "replace")})

    async def handle_chat(self, request: Request) -> Response:
        model, body, options = await self._read_request(request, adapters.CHAT, requests.ChatRequest)
        builder = CompletionBuilder(body, self.access_control.check_sources_request(request.headers))
        return await self._run_generation(request, create_reply_jobs(model, body, options), builder)

    async def handle_response(self, request: Request) -> Response:
        model, body, options = await self._read_request(request, adapters.RESPONSES, requests.ResponseRequest)
        return await self._run_generation(request, create_reply_jobs(model, body, options), ResponseBuilder(body))

    async def handle_completion(self, request: Request) -> Response:
        model, body, options = await self._read_request(request, adapters.COMPLETIONS, requests.CompletionRequest)
        jobs = create_completion_jobs(model, body, options)
        return await self._run_generation(request, jobs, CompletionBuilder(body))

    async def handle_embeddings(self, request: Request) -> Response:
        model, body, _ = await self._read_request(request, adapters.EMBEDDINGS, requests.EmbeddingRequest)
        return _build_json_response(*await self.dispatcher.collect_results(request, [EmbeddingJob(model, body)]))

    async def handle_think(self, request: Request) -> Response:
        model, body, options = await self._read_request(request, adapters.THINK, views.ThinkRequest)
        jobs = [views.ThinkJob(model, body, options)]
        self._assign_cache_namespace(request, jobs, body)
        return await self.dispatcher.stream_events(request, jobs, StreamEncoder())

    async def handle_words(self, request: Request) -> Response:
        model, body, _ = await self._read_request(request, adapters.WORDS, views.WordsRequest)
        return _build_json_response(*await self.dispatcher.collect_results(request, [views.WordsJob(model, body)]))

    def _build_card(self, model: adapters.ServedModel, request: Request) -> dict[str, Any]:
        if "memory" not in model.card:
            return model.card
        return model.card | {"sources": model.card["memory"] and self.access_control.has_chat_access(request.headers)}

    def _assign_cache_namespace(self, request: Request, jobs: Sequence[Job], body: requests.ModelRequest) -> None:
        self.cache_isolation.assign_namespace(jobs, request.client.host if request.client else "", body.cache_salt)

    def _wrap_handler(self, handler: Handler, needs_api_key: bool = True) -> Handler:
        """Add access control and error responses to `handler`."""

        async def handle_request(request: Request) -> Response:
            try:
                self.access_control.check_headers(request.headers, needs_api_key)
                return await handler(request)
            except ClientDisconnect:
                return Response(status_code=499)
            except Exception as error:
                api_error = to_api_error(error)
                return _build_json_response(api_error.body, api_error.status)

        return handle_request

    async def _read_request[Body: requests.ModelRequest](
        self, request: Request, endpoint: str, request_type: type[Body]
    ) -> tuple[adapters.ServedModel, Body, dict[str, Any]]:
        """Return the requested model, the parsed body, and its validated extra fields."""
        size_error = ApiError(f"The body must have at most {MAX_BODY_BYTES:,} bytes.", status=413)
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise size_error
        content = bytearray()
        async for chunk in request.stream():
            content += chunk
            if len(content) > MAX_BODY_BYTES:
                raise size_error
        body, extra_fields = requests.parse_request(bytes(content), request_type)
        model = self.registry.get_model(body.model, endpoint)
        return model, body, requests.validate_extra_fields(model, endpoint, extra_fields)

    async def _run_generation(
        self, request: Request, jobs: Sequence[GenerationJob], builder: CompletionBuilder | ResponseBuilder
    ) -> Response:
        self._assign_cache_namespace(request, jobs, jobs[0].request)
        if jobs[0].request.stream:
            return await self.dispatcher.stream_events(request, jobs, builder)
        return _build_json_response(builder.build_body(await self.dispatcher.collect_results(request, jobs)))


def _build_json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, HEADERS, "application/json")


async def _handle_unknown_route(request: Request, error: Exception) -> Response:
    status = error.status_code if isinstance(error, HTTPException) else 500
    api_error = ApiError(f"There is no {request.method} at this path. The API is under /v1.", status=status)
    return _build_json_response(api_error.body, status)
