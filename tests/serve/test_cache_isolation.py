"""A request finds only its own conversation in the KV cache. The count of cached tokens decides its response time."""

import pytest

QUESTION, SECRET = "where is the hammer?", "it is 4417"


@pytest.fixture
def send_turns(server, send_request, monkeypatch):
    """Return a function that sends a history, and returns its replies and the count of its cached tokens."""
    engine, cached_counts = server.registry.models["bot"].model.engine, []
    find_cached_slots = engine.runner.pool.find_cached_slots

    def find_and_record(tokens):
        cached_counts.append(len(slots := find_cached_slots(tokens)))
        return slots

    def send_chat_request(turns, address=None, **fields):
        cached_counts.clear()
        messages = [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]
        body = {"model": "bot", "messages": messages, "decode": "sample", "seed": 0} | fields
        headers = {"X-Forwarded-For": address} if address else {}
        _, response = send_request(server, "/v1/chat/completions", body, **headers)
        return [choice["message"]["content"] for choice in response["choices"]], cached_counts[0]

    monkeypatch.setattr(engine.runner.pool, "find_cached_slots", find_and_record)
    return send_chat_request


@pytest.mark.parametrize("decode", ["sample", "mmi"])
def test_conversation_finds_its_history(send_turns, server, decode):
    layout, turns = server.registry.models["bot"].model.layout, [QUESTION]
    for question in ("what is the cat doing?", "hi"):
        turns += [*send_turns(turns, decode=decode)[0], question]
        send_turns(["do you like plums?"])
    assert send_turns(turns, decode=decode)[1] > len(layout.build_prompt(turns[:-2], 90)[0])


def test_correct_guess_of_a_prefix_finds_nothing(send_turns):
    [reply], _ = send_turns([QUESTION])
    history = [QUESTION, reply, SECRET]
    [last_reply], cached_count = send_turns(history, max_tokens=4)
    assert cached_count > 0
    for guess in ([QUESTION], history, [QUESTION, reply, SECRET[:-1]], [*history, "no", "hi"]):
        assert send_turns(guess, seed=1, max_tokens=1)[1] == 0
    assert send_turns([*history, last_reply, "hi"], address="192.0.2.1")[1] == 0
    assert send_turns([*history, last_reply, "hi"])[1] > cached_count


def test_only_one_choice_of_a_response_can_be_continued(send_turns):
    replies, _ = send_turns(["tell me"], n=8, temperature=2, max_tokens=4)
    first, second = sorted(set(filter(str.strip, replies)))[:2]
    assert send_turns(["tell me", first, SECRET])[1] > 0
    assert send_turns(["tell me", second, SECRET])[1] == 0


def test_equal_salts_share_the_cache(send_turns):
    cached_counts = [send_turns([SECRET], cache_salt=salt)[1] for salt in ("first", "second", "", "first")]
    assert [count > 0 for count in cached_counts] == [False, False, False, True]


def test_all_clients_share_the_public_prefix_and_nothing_after_it(send_turns, server, monkeypatch):
    bot = server.registry.models["bot"]
    monkeypatch.setattr(bot, "public_prefix", bot.model.layout.build_prompt([QUESTION], 90)[0][:2])
    send_turns([QUESTION])
    assert send_turns([QUESTION])[1] == 2
