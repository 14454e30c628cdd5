"""The keywords of the server."""

from typing import TypedDict


class ServeKeywords(TypedDict, total=False):
    host: str
    port: int
    api_key: str | None
    allow_hosts: str
    share_chats: bool
    aliases: str
    queue: int
    device: str
