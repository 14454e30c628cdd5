"""The files of the page, and the security headers of every response."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# The page puts a bot's report into this document, which allows inline styles but no script and no request.
_FRAME_PATH = "/report-frame.html"
_FRAME_HEADERS = HEADERS | {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'self'"
}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PAGE_DIRECTORY = Path(__file__).with_name("page")

FILES_BY_PATH = {"/": _PAGE_DIRECTORY / "index.html"} | {
    f"/{file.name}": file for file in _PAGE_DIRECTORY.iterdir() if file.suffix in _MEDIA_TYPES
}


async def handle_static_file(path: str, request: Request) -> Response:
    file, headers = FILES_BY_PATH[path], _FRAME_HEADERS if path == _FRAME_PATH else HEADERS
    return Response(file.read_bytes(), headers=headers, media_type=_MEDIA_TYPES[file.suffix])
