"""Access control: the checks of a request's `Host`, `Origin`, API key and token."""

import hmac
import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from tercet.serve.errors import ApiError
from tercet.serve.settings import ServeSettings


class AccessControl:
    def __init__(self, settings: ServeSettings, api_key: str | None, is_loopback: bool) -> None:
        self.api_key, self.is_loopback = api_key, is_loopback
        names = [
            "localhost",
            settings.host,
            *settings.allow_hosts.split(","),
            "" if is_loopback else socket.gethostname(),
        ]
        self.allowed_hosts = {name.strip().lower() for name in names} - {""}
        # It identifies the user who started the server. A request through a proxy can look exactly like a local one.
        self.token, self._shares_chats = secrets.token_urlsafe(24), settings.share_chats

    def check_headers(self, headers: Headers, needs_api_key: bool) -> None:
        """Raise `ApiError` to deny a request. `Host` reveals DNS rebinding, and `Origin` a cross-site request."""
        host = headers.get("host", "").lower()
        if not self._is_allowed_host(host):
            raise ApiError("The Host header is not allowed. Add the name to --allow-hosts.", status=403)
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            raise ApiError("Cross-origin requests are not allowed.", status=403)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if needs_api_key and self.api_key:
            if not token.strip() or scheme.lower() != "bearer":
                raise ApiError("Send the API key as `Authorization: Bearer KEY`.", None, 401, "missing_api_key")
            if not hmac.compare_digest(token.strip().encode("latin-1"), self.api_key.encode()):
                raise ApiError("The API key is incorrect. Use the server's --api-key.", None, 401, "invalid_api_key")

    def check_sources_request(self, headers: Headers) -> bool:
        """Return whether the client requests memory sources. It is a header, since gateways forward body fields."""
        is_requested = headers.get("x-tercet-sources", "").lower() == "true"
        if is_requested:
            self.check_chat_access(headers)
        return is_requested

    def has_chat_access(self, headers: Headers) -> bool:
        """Return whether the client may read quotations of a bot's chats."""
        token = headers.get("x-tercet-token", "").encode("latin-1")
        return self._shares_chats or hmac.compare_digest(token, self.token.encode())

    def check_chat_access(self, headers: Headers) -> None:
        if not self.has_chat_access(headers):
            message = (
                "Reports and sources quote private chats. Open the URL that the server printed, send its token as "
                "X-Tercet-Token, or start the server with --share-chats."
            )
            raise ApiError(message, None, 403, "chats_not_shared")

    def _is_allowed_host(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self.allowed_hosts or ipaddress.ip_address(name).is_loopback or not self.is_loopback
        except ValueError:
            return False
