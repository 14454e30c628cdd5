"""The README and the docs: every example runs, and every link and dotted name resolves."""

import json
import pkgutil
import re
import shlex
import shutil
import subprocess
import threading
import urllib.request
from pathlib import Path

import pytest
import torch.distributed.run

import tercet
from tercet.progress import logger

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROSE = "The king, the queen, a man and a woman had coffee and tea in New York with a guitar and a dog.\n"
LIGHT_INSTALL = "pip install --group core && pip install --no-deps ."  # simulated by test_light_install.py


@pytest.fixture(scope="module")
def base_directory(save_base):
    return save_base()


@pytest.fixture(scope="module")
def export_file(tmp_path_factory, answers):
    file = tmp_path_factory.mktemp("data") / "export.txt"
    exchanges = [*answers.items()] * 30 + [
        ("any news?", "my aunt is moving to a lighthouse next spring with her goats")
    ]
    lines = (
        f"3/{1 + index // 5}/24, 7:0{index % 5} PM - {speaker}: {text}\n"
        for index, exchange in enumerate(exchanges)
        for speaker, text in zip(("Bo", "Ann"), exchange, strict=True)
    )
    file.write_text("".join(lines), "utf-8")
    return file


@pytest.fixture(scope="module")
def bot_directory(tmp_path_factory, export_file, base_directory):
    """A personal bot whose architecture and tokenizer can be exported to GGUF."""
    directory = tmp_path_factory.mktemp("models") / "bot"
    tercet.train_chat(export_file, directory, base=base_directory, speaker="Ann", max_steps=2)
    return directory


@pytest.fixture(scope="module")
def small_options(base_directory, encoder_directory, request):
    """Return the options that make a command short and offline. They are appended, so they override its own."""

    def get_options(arguments):
        training, base = ["--max-steps", 2], ["--base", base_directory]
        new_network = ["--max-steps", 12, "--width", 64, "--denoiser-layers", 1]
        match arguments:
            case ["chat", "train", *flags]:
                return (
                    training + base * ("--from" not in flags) + ["--encoder", encoder_directory] * ("--memory" in flags)
                )
            case ["chat" | "think", "reinforce", *_]:
                return [*training, "--group", 2]
            case ["chat", "evaluate" | "audit", *_] | ["think", "evaluate", *_]:
                return ["--limit", 10]
            case ["concepts", "space", *flags] if "--sonar" in flags:
                directory = request.getfixturevalue("sonar_directory") / "complete"
                return ["--encoder", directory, "--decoder", directory]
            case ["concepts", "space", *_]:
                return [*training, "--encoder", encoder_directory, "--decoder", base_directory]
            case ["concepts" | "think", "train", *_]:
                return new_network
            case ["think", "baseline", file, *_]:  # a baseline for problems has no pretrained base
                return training + base * file.endswith(".txt")
            case ["concepts", "inspect", *_]:
                return ["--samples", 2]
            case ["concepts", "evaluate", *_] | ["evaluate", *_]:
                return ["--samples", 4, "--judge", base_directory]
            case ["think", "task", *_]:
                return ["--count", 60]
            case ["serve", *_]:
                return ["--port", 0]
        return []

    return get_options


@pytest.fixture
def copy_models(request):
    """Copy the trained fixture of each model that `text` names, unless its directory exists."""
    fixture_names = {
        "my-bot": "bot_directory",
        "my-reasoner": "reasoner_directory",
        "my-space": "space_directory",
        "my-concepts": "concepts_directory",
        "my-other": "concepts_directory",
        "my-thinker": "thinker_directory",
    }

    def copy_named_models(text):
        for name in fixture_names.keys() & re.findall(r"(?<!-o )\bmy-[\w-]+", text):
            if not Path(name).exists():
                shutil.copytree(request.getfixturevalue(fixture_names[name]), name)

    return copy_named_models


@pytest.fixture
def example_directory(tmp_path, monkeypatch, export_file, stories, write_jsonl):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text(PROSE * 60)
    Path("more.txt").write_text(PROSE + "The king had tea.\n")
    for name in ("stories.txt", "held-out.txt"):
        Path(name).write_text("\n\n".join(map(" ".join, stories * 4)))
    shutil.copy(ROOT / "examples/mixture_head.py", ".")
    Path("questions.txt").write_text(": royalty\nman king woman queen\n")
    Path("pairs.tsv").write_text("man\tdog\t7\ndog\ttea\t1\nking\tqueen\t8\n")
    Path("terms.txt").write_text("Project Falcon\n")
    Path("replies.txt").write_text("it is in the shed\n")
    Path("references.txt").write_text("it is in the barn\n")
    Path("rewards.py").write_text("def short(text):\n    return -len(text)\n")
    shutil.copy(export_file, "export.txt")
    write_jsonl(Path("unseen.jsonl"), [{"sentences": story} for story in stories])
    write_jsonl(Path("cloze.jsonl"), [{"context": s[:2], "right": s[2], "wrong": s[0]} for s in stories[:2]])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    level = logger.level
    yield
    logger.setLevel(level)  # which an example changes


@pytest.fixture
def short_server(monkeypatch):
    """Make `tercet serve` answer one request and exit."""
    run_server = tercet.Server.run

    def serve_one_request(server):
        if threading.current_thread() is threading.main_thread():
            with server, urllib.request.urlopen(f"{server.url}/v1/models") as response:
                assert json.load(response)["data"]
        else:  # the thread of a `with` block
            run_server(server)

    monkeypatch.setattr(tercet.Server, "run", serve_one_request)


@pytest.fixture
def run_command(run_cli, run_python, small_options, copy_models):
    def run_line(line):
        match shlex.split(line, comments=True):
            case ["torchrun", *arguments]:  # in this process; training/test_distributed.py starts several
                options = torch.distributed.run.parse_args(arguments)
                run_line(shlex.join([options.training_script, *options.training_script_args]))
            case ["tercet", *arguments]:
                copy_models(line)
                run_cli(*arguments, *small_options(arguments), input="Hi!\n")
            case ["python", *arguments]:
                run_python(*arguments)
            case ["make", *arguments]:  # CI runs the tests, and test_demo.py the demo
                subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
            case _:
                assert line == LIGHT_INSTALL

    return run_line


@pytest.mark.parametrize("page", [p for p in PAGES if "```" in p.read_text("utf-8")], ids=lambda page: page.stem)
def test_examples_run(page, example_directory, short_server, run_command, copy_models):
    namespace = {}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        lines = block.replace("\\\n", "").splitlines()
        match language:
            case "python":
                copy_models(block)
                exec(block, namespace)
            case "sh" | "console":  # in a console block, the lines without a prompt are output
                for line in lines if language == "sh" else [line[2:] for line in lines if line.startswith("$ ")]:
                    run_command(line)
            case "json":
                json.loads(block)
            case _:
                assert (page.name, language) == ("bot.md", "py")  # run by test_telegram_recipe.py


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in list_anchors(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("page", ["papers.md", "architecture.md"])
def test_dotted_names_resolve(page):
    names = re.findall(r"`(\w+\.[\w.]+)`", (ROOT / "docs" / page).read_text("utf-8"))
    names = [name for name in names if not name.endswith((".py", ".json"))]
    assert len(names) > 15 and all(pkgutil.resolve_name(f"tercet.{name}") for name in names)
