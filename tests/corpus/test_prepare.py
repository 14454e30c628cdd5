import json
import random

import pytest

import tercet


def create_comment(id, parent, body=None, post="p"):
    return {
        "id": str(id),
        "parent_id": f"t1_{parent}" if parent is not None else f"t3_{post}",
        "link_id": f"t3_{post}",
        "author": f"u{id}",
        "body": body or f"the {id}",
    }


def format_chat_log(*entries):
    return "".join(f"2024-03-09, {time} - {message}\n" for time, message in entries)


@pytest.fixture
def preparer(tmp_path, write_jsonl):
    """Prepare a text or a list of records, and return the turns. `report` and `records` hold the last result."""

    def prepare_input(content, **options):
        if isinstance(content, str):
            (tmp_path / "in").write_text(content, "utf-8")
        else:
            write_jsonl(tmp_path / "in", content)
        prepare_input.report = tercet.prepare_dialogues(tmp_path / "in", tmp_path / "out.jsonl", force=True, **options)
        prepare_input.records = [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
        return [record["turns"] for record in prepare_input.records]

    return prepare_input


def test_shared_turn_is_trained_on_once(preparer):
    comments = [create_comment(id, parent) for id, parent in [(3, 1), (0, None), (1, 0), (2, 1), (2, 1)]]
    assert preparer(comments) == [["the 0", "the 1", "the 3"], ["the 0", "the 1", "the 2"]]
    assert [record.get("weights") for record in preparer.records] == [None, [0, 0, 1]]


def test_session_gap_splits_dialogues_and_consecutive_messages_merge(preparer):
    chat = format_chat_log(
        ("07:00", "Ann: hi"),
        ("07:01", "Ann: there"),
        ("07:02", "Bo: hey"),
        ("15:00", "Bo: lunch?"),
        ("15:01", "Ann: yes"),
    )
    assert preparer(chat) == [["hi\nthere", "hey"], ["lunch?", "yes"]]
    assert preparer(chat, session_gap=600) == [["hi\nthere", "hey\nlunch?", "yes"]]
    assert preparer(chat, speaker="ann") == [["lunch?", "yes"], ["hi\nthere"]]  # the second is for --memory
    assert preparer.records[0]["weights"] == [0, 1]
    with pytest.raises(tercet.TercetError, match=r"no speaker is named 'Cy'\. The speakers are Ann, Bo"):
        preparer(chat, speaker="Cy")


def test_rejected_turn_splits_dialogue(preparer):
    turns = ["the a", "the b", "see www.x.com", "the c", "call 010-1234-5678"]
    assert preparer([{"turns": turns}]) == [["the a", "the b"], ["the c", "call <phone>"]]
    assert preparer.report.removed["url"].examples == ["see www.x.com"] and preparer.report.masked == {"phone": 1}
    assert preparer([{"turns": turns}], filters="none", masking=False) == [turns]


def test_rejected_message_within_turn_does_not_split_dialogue(preparer):
    messages = ["Ann: a", "Bo: www.x.com", "Bo: b", "Bo: www.y.com", "Ann: c"]
    assert preparer(format_chat_log(*(("07:00", message) for message in messages))) == [["a", "b", "c"]]


def test_paper_filters_apply_to_complete_paths(preparer):
    long_turn = "the cat " * 60
    dialogues = [["www.x.com", "the a", "the b"], ["ok", "ok", "the c"], ["the d", "ok"], [long_turn, long_turn]]
    assert preparer([{"turns": turns} for turns in dialogues], filters="paper") == [dialogues[1]]
    assert preparer.records[0]["weights"] == [1, 0, 1]
    counts = {name: summary.count for name, summary in preparer.report.removed.items() if summary.count}
    assert counts == {"url": 1, "language": 1, "length": 1}


def test_traversal_terminates_on_cycles_orphans_and_deep_chains(preparer):
    comments = [create_comment(id, parent) for id, parent in [(1, 2), (2, 1), (3, 3), (4, 99), (5, 4)]]
    assert preparer(comments) == [["the 1", "the 2"], ["the 4", "the 5"]]
    assert list(map(len, preparer([create_comment(n, n - 1) for n in range(100_000)][::-1]))) == [100_000]


def test_output_size_is_linear_for_chain_with_leaf_at_every_node(preparer):
    comments = [create_comment(n, n - 1) for n in range(2000)] + [create_comment(f"leaf{n}", n) for n in range(2000)]
    assert sum(map(len, preparer(comments))) < 30 * len(comments)
    assert sum(sum(record.get("weights") or [1] * len(record["turns"])) for record in preparer.records) == len(comments)


def test_validation_and_training_turns_are_disjoint(preparer, tmp_path):
    rng, validation_file = random.Random(0), tmp_path / "valid.jsonl"
    comments = [
        create_comment(f"{post}-{n}", f"{post}-{rng.randrange(n)}" if n else None, post=post)
        for post in range(100)
        for n in range(6)
    ]
    rng.shuffle(comments)
    training = {turn for turns in preparer(comments, valid=validation_file, valid_share=0.1) for turn in turns}
    validation = {turn for line in validation_file.read_text().splitlines() for turn in json.loads(line)["turns"]}
    assert len(validation) == 60 and len(training) + len(validation) == 600 and not training & validation


def test_parallel_result_equals_serial_result(preparer, monkeypatch):
    rng = random.Random(0)
    bodies = ["the cat", "www.x.com", "a@b.org", "hm"]
    comments = [create_comment(n, n - rng.randrange(1, 9), rng.choice(bodies), post=n // 20) for n in range(900)]
    preparer(comments)
    expected = preparer.records, preparer.report
    monkeypatch.setattr("tercet.corpus.pipeline._MIN_PARALLEL_MESSAGES", 0)
    monkeypatch.setattr("tercet.corpus.spool._FETCH_ROWS", 15)
    preparer(comments)
    assert (preparer.records, preparer.report) == expected


def test_partitioned_sort_keeps_conversations_complete(preparer, monkeypatch):
    rng = random.Random(0)
    comments = [create_comment(n, n - 20 * rng.randrange(1, 4), f"note {n}", post=n % 20) for n in range(900)]
    expected = sorted(preparer(comments))
    monkeypatch.setattr("tercet.corpus.spool._SORT_BYTES", 9000)
    monkeypatch.setattr("tercet.corpus.spool._BUFFER_BYTES", 100)
    monkeypatch.setattr("tercet.corpus.spool._FETCH_ROWS", 15)
    assert sorted(preparer(comments)) == expected and len(expected) > 200


def test_empty_result_prints_report_and_names_filter(run_cli, tmp_path):
    input_file, output_file = tmp_path / "a.csv", tmp_path / "out.jsonl"
    input_file.write_text("Q,A\n안녕,반가워\n", "utf-8")
    output_file.write_text("previous output")
    flags = ["--filters", "paper", "--force"]
    result = run_cli("chat", "prepare", input_file, "-o", output_file, *flags, should_succeed=False)
    assert "Format: csv" in result.stdout and "반가워" in result.stdout
    assert "the language filter removed 1" in result.stderr
    assert output_file.read_text() == "previous output"


def test_input_is_never_overwritten(run_cli, dialogues_file):
    result = run_cli("chat", "prepare", dialogues_file, "-o", dialogues_file, should_succeed=False)
    assert "would be lost" in result.stderr


@pytest.mark.parametrize("options", [("--valid-share", 0.2), ("--filters", "none", "--blocklist", "a.txt")])
def test_option_without_effect_is_rejected(run_cli, dialogues_file, tmp_path, options):
    result = run_cli("chat", "prepare", dialogues_file, "-o", tmp_path / "a.jsonl", *options, should_succeed=False)
    assert f"{options[-2]} has no effect" in result.stderr and not list(tmp_path.iterdir())
