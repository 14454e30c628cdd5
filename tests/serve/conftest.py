import contextlib
import http.client
import json
import shutil

import pytest

import tercet

MARKUP = "<img src=x onerror=window.ran=1>"


@pytest.fixture(scope="session")
def markup():
    return MARKUP


@pytest.fixture(scope="session")
def model_directories(
    tmp_path_factory, topic_lines, chat_directory, space_directory, concepts_directory, thinker_directory
):
    root = tmp_path_factory.mktemp("served")
    lines = [line.split() for line in topic_lines] + [["cat", MARKUP.replace(" ", "/"), "dog", "horse"]] * 200
    tercet.WordVectors.train(lines, sample=0, dim=16, tokens="spaces").save(root / "words")
    sources = {
        "bot": chat_directory,
        "space": space_directory,
        "concepts": concepts_directory,
        "thinker": thinker_directory,
    }
    return {"words": root / "words"} | {name: shutil.copytree(source, root / name) for name, source in sources.items()}


@pytest.fixture(scope="session")
def server(model_directories):
    aliases = "text-embedding-3-small=space, gpt2=space"
    with tercet.Server(list(model_directories.values()), port=0, aliases=aliases) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def create_client():
    import openai

    def create_openai_client(server, api_key="none"):
        return openai.OpenAI(
            base_url=f"{server.url}/v1",
            api_key=api_key,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    return create_openai_client


@pytest.fixture(scope="session")
def client(create_client, server):
    return create_client(server)


@pytest.fixture(scope="session")
def send_request():
    def send_http_request(server, path, body=None, method="POST", **headers):
        """Return the status, and the body, which is parsed if it is JSON."""
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=300)
        with contextlib.closing(connection):
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
            response = connection.getresponse()
            text = response.read().decode()
        is_json = text and response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(text) if is_json else text

    return send_http_request
