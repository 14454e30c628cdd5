"""Every format's sample produces the expected dialogues, in any encoding, compression and layout."""

import csv
import gzip
import io
import json
import shutil
import unicodedata
import zipfile
from pathlib import Path

import pytest
from xopen import xopen

from tercet import prepare_dialogues
from tercet.corpus.readers.formats import FORMATS, find_exports
from tercet.errors import InputError, SettingError

SAMPLES = Path(__file__).parent / "samples"
HOT, NOT_YET, CALL = "Is the kiln hot?", "Not yet.", "Call me\nwhen it is."
ENGLISH, KOREAN = [[HOT, NOT_YET, CALL]], [["가마 뜨거워?", "아직이야.", "되면\n불러 줘."]]
TWO_SESSIONS = [[HOT, NOT_YET], ["Lunch?", "At one."]]
EXPECTED = {
    "reddit": ("reddit", [[HOT, NOT_YET, "Cups & bowls?"], [HOT, NOT_YET, "Why not?"]]),
    "discord.json": ("discord", [[f"@bo {HOT}", NOT_YET, CALL]]),
    "telegram-chat.json": ("telegram", ENGLISH),
    "telegram-account.json": ("telegram", TWO_SESSIONS),
    **{f"whatsapp-{variant}.txt": ("whatsapp", ENGLISH) for variant in ("android", "ios", "ios-old", "spanish")},
    **{f"kakao-{variant}-ko.txt": ("kakaotalk", KOREAN) for variant in ("pc", "android", "ios")},
    **{
        f"kakao-{variant}.txt": ("kakaotalk", ENGLISH)
        for variant in ("pc-en", "android-en", "android-en-old", "ios-en")
    },
    "kakao-mac-ko.csv": ("kakaotalk", KOREAN),
    "kakao-mac-en.csv": ("kakaotalk", ENGLISH),
    "slack": ("slack", [["@Bo is #kiln hot & shut?", NOT_YET, CALL]]),
    "list.mbox": ("mbox", [[f"{HOT}\nFrom Ann", "On Monday, perhaps.", "See you at the café."]]),
    "convokit": ("convokit", ENGLISH),
    "convokit-old.jsonl": ("convokit", ENGLISH),
    "openai.jsonl": ("openai", ENGLISH),
    "sharegpt.json": ("sharegpt", ENGLISH),
    "turns.jsonl": ("turns", ENGLISH),
    "messenger.json": ("messenger", KOREAN),
    "messenger-encrypted.json": ("messenger", ENGLISH),
    "google-chat.json": ("google-chat", ENGLISH),
    "teams.json": ("teams", ENGLISH),
    "teams-graph.json": ("teams", [[f"@<name> {HOT}", f"{NOT_YET}🔥", CALL]]),
    "chatgpt.json": ("chatgpt", ENGLISH),
    "claude.json": ("claude", ENGLISH),
    "alpaca.json": ("alpaca", [["Name a glaze.", "Celadon.", "Translate.\n\n가마", "Kiln."]]),
    "prompts.jsonl": ("prompts", TWO_SESSIONS),
    "discord-exporter.csv": ("discord-csv", ENGLISH),
    "imessage.txt": ("imessage", ENGLISH),
    "line-phone-en.txt": ("line", ENGLISH),
    "line-phone-ko.txt": ("line", KOREAN),
    "line-pc-en.txt": ("line", ENGLISH),
    "pairs.csv": ("csv", [["가마 뜨거워?", "아직이야."], ["One, or two?", 'Say "two".']]),
    "instructions.csv": ("csv", [["Name a glaze.", "Celadon."], ["Translate.\n\n가마", "Kiln."]]),
    "speakers.tsv": ("csv", TWO_SESSIONS),
    "dialogpt.tsv": ("dialogpt", [[HOT, NOT_YET, "Call me."], ["Lunch?", "At one."]]),
}
FILE_SAMPLES = [name for name in EXPECTED if "." in name]


def list_samples(*suffixes):
    return [name for name in FILE_SAMPLES if name.endswith(suffixes)]


def read_sample(name):
    return (SAMPLES / name).read_text("utf-8")


def read_export(path, **options):
    """Return the formats and the messages, without the conversation ids, which depend on the file name."""
    exports = find_exports(path, **options)
    messages = [(m.speaker, m.text.strip(), m.time, m.id, m.parent_id, m.is_trained) for m in exports.iter_messages()]
    assert not exports.errors.count
    assert not exports.skipped
    return list(exports.sources), messages


@pytest.fixture
def file_factory(tmp_path):
    def write_file(content, name="export"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


def test_every_format_and_every_sample_is_listed():
    generated_formats = {"discord-package", "imessage-db", "parquet", "xlsx"}  # their tests write the input
    assert {format for format, _ in EXPECTED.values()} == set(FORMATS) - generated_formats
    assert {path.name for path in SAMPLES.iterdir()} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_sample_produces_expected_dialogues(name, tmp_path):
    format, dialogues = EXPECTED[name]
    prepare_dialogues(SAMPLES / name, tmp_path / "out.jsonl", filters="none")
    assert [json.loads(line)["turns"] for line in (tmp_path / "out.jsonl").read_bytes().splitlines()] == dialogues
    assert read_export(SAMPLES / name)[0] == [format]
    assert read_export(SAMPLES / name, format=format) == read_export(SAMPLES / name)


TRANSFORMS = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "gzip": gzip.compress,
    "blank lines around": lambda data: b"\n" + data + b"\n\n",
    "no last newline": lambda data: data.rstrip(b"\n"),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", FILE_SAMPLES)
def test_byte_level_variants_parse_identically(name, transform, file_factory):
    path = file_factory(TRANSFORMS[transform]((SAMPLES / name).read_bytes()))
    assert read_export(path) == read_export(SAMPLES / name)


def test_mac_notices_are_detected_in_decomposed_hangul(file_factory):
    sample = SAMPLES / "kakao-mac-ko.csv"
    actual = read_export(file_factory(unicodedata.normalize("NFD", sample.read_text("utf-8")).encode()))
    assert unicodedata.normalize("NFC", repr(actual)) == repr(read_export(sample))


def test_json_lines_may_end_in_a_bare_carriage_return(file_factory):
    sample = SAMPLES / "convokit-old.jsonl"
    assert read_export(file_factory(sample.read_bytes().replace(b"\n", b"\r"))) == read_export(sample)


@pytest.mark.parametrize("name", EXPECTED)
def test_directory_and_zip_with_media_parse_identically(name, tmp_path):
    directory = tmp_path / "export"
    directory.mkdir()
    (shutil.copy if name in FILE_SAMPLES else shutil.copytree)(SAMPLES / name, directory / name)
    (directory / "photo.jpg").write_bytes(b"\xff\xd8\xff\0")
    archive = shutil.make_archive(str(directory), "zip", directory)
    assert read_export(directory) == read_export(archive) == read_export(SAMPLES / name)


def test_slack_zip_needs_no_top_level_directory(tmp_path):
    archive = shutil.make_archive(str(tmp_path / "slack"), "zip", SAMPLES / "slack")
    assert read_export(archive) == read_export(SAMPLES / "slack")


@pytest.mark.parametrize("name", [name for name in FILE_SAMPLES if name != "list.mbox"])
def test_utf16_parses_identically(name, file_factory):
    path = file_factory(read_sample(name).encode("utf-16"))
    assert read_export(path, encoding="utf-16") == read_export(SAMPLES / name)


@pytest.mark.parametrize("name", [*list_samples("-ko.txt", "-ko.csv"), "pairs.csv"])
def test_cp949_requires_encoding_option(name, file_factory):
    path = file_factory(read_sample(name).encode("cp949"))
    assert read_export(path, encoding="cp949") == read_export(SAMPLES / name)
    with pytest.raises(InputError, match="--encoding"):
        read_export(path)


@pytest.mark.parametrize("layout", [{"indent": 4}, {"separators": (",", ":"), "sort_keys": True}])
@pytest.mark.parametrize("name", list_samples(".json", ".jsonl"))
def test_reformatted_json_parses_identically(name, layout, file_factory):
    text = read_sample(name)
    value = json.loads(text) if name.endswith(".json") else list(map(json.loads, text.splitlines()))
    assert read_export(file_factory(json.dumps(value, **layout))) == read_export(SAMPLES / name)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("name", [*list_samples(".csv"), "speakers.tsv"])
def test_table_with_title_empty_rows_and_upper_case_parses_identically(name, separator, file_factory):
    header, *rows = csv.reader(io.StringIO(read_sample(name)), delimiter="," if name.endswith(".csv") else "\t")
    text, empty = io.StringIO(), [""] * len(header)
    table = [["Studio chat"], empty, [cell.upper() for cell in header], rows[0], empty, *rows[1:], []]
    csv.writer(text, delimiter=separator).writerows(table)
    assert read_export(file_factory(text.getvalue())) == read_export(SAMPLES / name)


def test_unknown_format_name_lists_the_formats():
    with pytest.raises(SettingError, match=", ".join(FORMATS)):
        find_exports(SAMPLES / "pairs.csv", "irc")


@pytest.mark.parametrize(
    ("name", "old", "new", "line"),
    [
        ("reddit/RC_2024.ndjson", '"Not yet."', '"Not', 2),
        ("discord.json", '"id": "3",\n   "type"', '"type"', 31),
        ("whatsapp-ios.txt", "[2024-03-09, 7:03", "[2024-13-39, 7:03", 4),
        ("pairs.csv", "아직이야.", "아직,이야.", 2),
        ("list.mbox", "plain; charset=utf-8", "plain; charset=none", 22),
    ],
)
def test_corrupt_record_is_reported_with_line_number(name, old, new, line, file_factory):
    exports = find_exports(file_factory(read_sample(name).replace(old, new)))
    assert list(exports.iter_messages())
    assert exports.errors.count == 1
    assert f"line {line}:" in exports.errors.examples[0]


@pytest.mark.parametrize("compression", ["gz", "zst", "bz2", "xz", "zip"])
def test_truncated_archive_is_an_error(compression, tmp_path):
    path = tmp_path / f"dump.{compression}"
    data = "".join(json.dumps({"turns": [f"Is it {n**5}?", "No."]}) + "\n" for n in range(4000)).encode()
    if compression == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("dump.jsonl", data)
    else:
        with xopen(path, "wb", threads=0) as stream:
            stream.write(data)
    assert len(read_export(path)[1]) == 8000
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="truncated or corrupt"):
        read_export(path)


@pytest.mark.parametrize("name", list_samples(".json"))
def test_truncated_json_is_an_error(name, file_factory):
    with pytest.raises(InputError, match="truncated or corrupt"):
        read_export(file_factory(read_sample(name)[:-20]))


@pytest.mark.parametrize(
    ("dates", "days"),
    [
        (["1/2/24", "2/2/24", "13/2/24"], 1),
        (["1/2/24", "2/2/24", "2/13/24"], 31),
        (["5/3/24", "8/5/24", "9/4/24"], 94),
        (["3/4/24", "3/5/24", "3/6/24"], 1),
        (["4/3/24", "5/3/24", "6/3/24"], 1),
    ],
)
def test_day_month_order_is_inferred_from_all_dates(dates, days, file_factory):
    _, messages = read_export(file_factory("".join(f"{date}, 10:00 - Ann: hi\n" for date in dates)))
    assert messages[1][2] - messages[0][2] == days * 86_400


@pytest.mark.parametrize(
    "cell",
    ["2024-03-09 19:02:00 UTC", "9 Mar 2024 7:02 PM", "2024. 3. 9. 오후 7:02", "45360.7930555556", "1710010920000"],
)
def test_spreadsheet_time_formats_are_parsed(cell, file_factory):
    assert read_export(file_factory(f"time,speaker,text\n{cell},Ann,hi\n"))[1][0][2] == 1_710_010_920


def test_12_am_is_midnight(file_factory):
    timestamps = ["9. 오후 11:55", "10. 오전 12:05", "10. 오후 12:05"]
    _, messages = read_export(file_factory("".join(f"2024. 3. {timestamp}, 민수 : 응\n" for timestamp in timestamps)))
    assert [message[2] - messages[0][2] for message in messages] == [0, 600, 600 + 12 * 3600]


def test_reddit_parents_may_be_in_a_later_file(tmp_path, file_factory):
    first, *rest = read_sample("reddit/RC_2024.ndjson").splitlines(keepends=True)
    prepare_dialogues([file_factory(first, "a"), file_factory(rest[0], "b")], tmp_path / "out.jsonl", filters="none")
    assert json.loads((tmp_path / "out.jsonl").read_bytes())["turns"] == [NOT_YET, "Cups & bowls?"]


def test_mail_senders_are_decoded():
    assert [message[0] for message in read_export(SAMPLES / "list.mbox")[1]] == ["Ann", "Bo", "민수"]


def test_dialogpt_weight_zero_is_context_only():
    assert [message[5] for message in read_export(SAMPLES / "dialogpt.tsv")[1]] == [False, True, True, True, True]


@pytest.mark.parametrize("fragment", [" ", '"', "<omit", "수정", "\u200e", "a: ", " EOS ", " 1:11", "B, ", "님을 "])
@pytest.mark.parametrize(
    ("name", "line_prefix"),
    [
        ("whatsapp-android.txt", "3/9/24, 7:06 PM - "),
        ("whatsapp-android.txt", "3/9/24, 7:06 PM - Ann: <"),
        ("kakao-pc-en.txt", "[Bo] [7:09 PM] hi\nAnn invited "),
        ("list.mbox", "From x"),
    ],
)
def test_long_line_does_not_affect_earlier_messages(name, line_prefix, fragment, file_factory):
    path = file_factory(read_sample(name) + line_prefix + fragment * 50_000 + "x\n")
    expected = read_export(SAMPLES / name)[1][:-1]  # the line may continue the last message
    assert read_export(path)[1][: len(expected)] == expected
