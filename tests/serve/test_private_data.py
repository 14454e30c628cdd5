"""Who may read a bot's report and its memory sources."""

import shutil

import openai
import pytest

import tercet
from tercet.chat.reply_model import Reply
from tercet.retrieval.exchanges import Source

PARAMETERS = {"model": "bot", "messages": [{"role": "user", "content": "hi"}]}
SOURCES_HEADER = {"X-Tercet-Sources": "true"}
SOURCE = {"prompt": "where is the key?", "reply": "under\nthe mat", "date": "2026-05-03", "score": 0.75}


def add_memory(server, monkeypatch):
    bot = server.registry.models["bot"]
    monkeypatch.setitem(bot.card, "memory", True)
    monkeypatch.setattr(
        bot.model, "iter_reply_steps", lambda *_: iter([[Reply("there", [], sources=[Source(**SOURCE)])]])
    )


def test_sources_are_returned_only_for_the_header(server, client, monkeypatch):
    add_memory(server, monkeypatch)
    client = client.with_options(default_headers={"X-Tercet-Token": server.token})
    assert client.models.retrieve("bot").sources is True
    assert "mat" not in client.chat.completions.create(**PARAMETERS).to_json()
    assert client.chat.completions.create(**PARAMETERS, extra_headers=SOURCES_HEADER).choices[0].sources == [SOURCE]
    *_, last_chunk = client.chat.completions.create(**PARAMETERS, extra_headers=SOURCES_HEADER, stream=True)
    assert last_chunk.choices[0].sources == [SOURCE]


@pytest.mark.parametrize("headers", [{}, {"X-Tercet-Token": ""}, {"X-Tercet-Token": "expired"}])
def test_loopback_request_without_the_token_is_denied(server, client, send_request, monkeypatch, headers):
    """A proxy that rewrites `Host` and adds no header sends the same request."""
    add_memory(server, monkeypatch)
    assert client.models.retrieve("bot", extra_headers=headers).sources is False
    assert send_request(server, "/api/report/bot", method="GET", **headers)[0] == 403
    assert server.token not in send_request(server, "/", method="GET")[1]
    with pytest.raises(openai.PermissionDeniedError, match="--share-chats"):
        client.chat.completions.create(**PARAMETERS, extra_headers=SOURCES_HEADER | headers)


@pytest.mark.parametrize("share_chats", [False, True])
def test_sources_and_report_behind_a_proxy_need_share_chats(
    model_directories, create_client, send_request, monkeypatch, share_chats
):
    with tercet.Server(model_directories["bot"], port=0, allow_hosts="bot.example", share_chats=share_chats) as server:
        add_memory(server, monkeypatch)
        client = create_client(server).with_options(default_headers=SOURCES_HEADER)
        assert client.models.retrieve("bot").sources is share_chats
        monkeypatch.setattr(server.registry.models["bot"], "report_file", model_directories["bot"] / "tercet.json")
        assert send_request(server, "/api/report/bot", method="GET")[0] == (200 if share_chats else 403)
        if share_chats:
            assert client.chat.completions.create(**PARAMETERS).choices[0].sources == [SOURCE]
        else:
            with pytest.raises(openai.PermissionDeniedError, match="--share-chats"):
                client.chat.completions.create(**PARAMETERS)


def test_report_needs_the_key_and_the_page_does_not(model_directories, send_request, tmp_path):
    directory = shutil.copytree(model_directories["bot"], tmp_path / "내 봇")
    if not (report_file := directory / "report.html").exists():
        report_file.write_text("<p>보고서</p>", "utf-8")
    path, key = "/api/report/%EB%82%B4%20%EB%B4%87", {"Authorization": "Bearer secret"}
    with tercet.Server([directory, model_directories["words"]], port=0, api_key="secret") as server:
        assert send_request(server, path, method="GET", **{"X-Tercet-Token": server.token})[0] == 401
        assert send_request(server, path, method="GET", **key)[0] == 403
        key["X-Tercet-Token"] = server.token
        assert send_request(server, path, method="GET", **key) == (200, {"html": report_file.read_text("utf-8")})
        status, response = send_request(server, "/api/report/words", method="GET", **key)
        assert (status, response["error"]["code"]) == (404, "report_not_found")
        assert [send_request(server, path, method="GET")[0] for path in ("/", "/page.css", "/app.py")] == [
            200,
            200,
            404,
        ]
