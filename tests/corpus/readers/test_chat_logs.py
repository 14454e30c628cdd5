"""WhatsApp and KakaoTalk logs in other locales, with generated text, and with malformed headers."""

import datetime
import json
import re

import pytest
from babel import dates

from tercet import prepare_dialogues
from tercet.corpus.readers.formats import find_exports
from tercet.corpus.readers.timestamps import parse_time_column, to_unix_time

TIMES = [datetime.datetime(2024, month, 13 + month, 2 * month - 2, 7) for month in range(1, 13)]
ANDROID, IOS = "09/03/2024, 19:03 - ", "[09/03/2024, 19:03:00] "
KAKAO_PC = "--------------- 2024년 3월 9일 토요일 ---------------\n[민수] [오후 7:02] 안녕\n{}\n[민수] [오후 7:05] 그래"
KAKAO_PHONE = "March 9, 2024, 7:02 PM, Bo : Hi\n{}\nMarch 9, 2024, 7:05 PM, Bo : Bye"


@pytest.fixture
def read_log(tmp_path):
    def read_messages(text):
        (tmp_path / "chat.txt").write_text(text + "\n", "utf-8")
        exports = find_exports(tmp_path / "chat.txt")
        return list(exports.iter_messages()), exports.errors.examples

    return read_messages


def surround_line(line, header=ANDROID):
    return f"{header}Bo: Hi\n{line}\n{header}Bo: Bye"


@pytest.mark.parametrize("time_format", ["short", "h:mm a", "B h:mm"])
@pytest.mark.parametrize("date_format", ["short", "long"])
@pytest.mark.parametrize(
    "locale",
    "ar bg bn de es fa fi fr_CA hi hr hu id ja ko mr pl pt ru ta th tr uk zh zh_Hant".split(),  # noqa: SIM905
)
def test_timestamps_of_any_locale_are_parsed(locale, date_format, time_format, read_log):
    cells = [
        f"{dates.format_date(time, date_format, locale)}, {dates.format_time(time, time_format, locale=locale)}"
        for time in TIMES
    ]
    messages, errors = read_log("\n".join(f"{cell} - Ann: hi" for cell in cells))
    assert not errors
    assert [message.time for message in messages] == parse_time_column(cells).times == list(map(to_unix_time, TIMES))


@pytest.mark.parametrize(
    "header",
    [
        "٢٠\u200f/٣\u200f/٢٠٢٤، ٧:٠٢ م - ",
        "\u200f[۱۴۰۳/۱/۱،\u200f ۱۹:۰۲:۰۰] ",
        "২০/৩/২০২৪, সন্ধ্যা ৭:০২ - ",
        "20/3/2567 19:02 น. - ",
        "[20/3/67 BE 19:02:00] ",
        "19:02, 20/03/2024 - ",
        "20.03.2024 - 19.02 - ",
        "20.3.2024 klo 19.02 - ",
        "2024年3月20日 晚上7:02 - ",
    ],
)
def test_digits_calendars_and_field_orders_are_converted(header, read_log):
    messages, _ = read_log(f"{header}Ann: hi\n{header}Bo: hi")
    assert [(m.speaker, m.time) for m in messages] == [("Ann", 1_710_961_320), ("Bo", 1_710_961_320)]


@pytest.mark.parametrize("space", " \xa0\u202f\u2009\t")
@pytest.mark.parametrize("dash", "-–—\u2011\u2212")
@pytest.mark.parametrize("index", range(3))
def test_one_header_may_have_another_dash_or_space(index, dash, space, read_log):
    lines = [f"{ANDROID}Ann Lee: Is it hot?", f"{ANDROID}Bo: Not yet.", f"{ANDROID}Ann Lee: Call me."]
    expected = read_log("\n".join(lines))
    lines[index] = lines[index].replace("-", dash).replace(" ", space)
    assert read_log("\n".join(lines)) == expected


@pytest.mark.parametrize(
    "text",
    [
        surround_line("09/03/2024, 19:0x - Bo: lost\nrest"),
        surround_line("09/03/2024, 29:03 - Bo: lost\nrest"),
        surround_line("09/03/2024, 19:03: Bo: lost"),
        surround_line("09/03/2024 19:03 ~ +44 7700 900123: lost"),
        surround_line("[09/03/2024, 19:03:00 Bo: lost", IOS),
        KAKAO_PHONE.format("March 9, 2024, 7:3 PM, Bo : lost"),
        KAKAO_PC.format("[민수] [오후 7:3] lost"),
    ],
)
def test_malformed_header_is_reported(text, read_log):
    messages, [error] = read_log(text)
    assert [len(message.text.split()) for message in messages] == [1, 1]
    assert f"line {text[: text.index('lost')].count('\n') + 1}:" in error


def test_malformed_first_header_is_reported(read_log):
    messages, [error] = read_log("09/03/2024, 19:0x - Bo: lost\n" + surround_line("there"))
    assert len(messages) == 2
    assert "line 1:" in error


@pytest.mark.parametrize(
    "line", ["12/03/2024 dinner 19:30 - bring wine", "12.3.24 19:30 - Dinner", f"{IOS}Bo: pasted", "10:30 - Bo: keys"]
)
def test_typed_line_with_a_timestamp_continues_the_message(line, read_log):
    messages, errors = read_log(surround_line(line))
    assert ([message.text for message in messages], errors) == ([f"Hi\n{line}", "Bye"], [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<Pominięto multimedia>", ""),
        ("<Без медиафайлов>\nlook", "look"),
        ("<メディアなし>", ""),
        ("Bu mesajı sildiniz", ""),
        ("Hai eliminato questo messaggio", ""),
        ("تم حذف هذه الرسالة", ""),
        ("Tamam <Bu mesaj düzenlendi>", "Tamam"),
        ("IMG-20240309-WA0001.jpg (tiedosto liitetty)\nlook", "look"),
        ("Plan.pdf (file terlampir)\nPlan.pdf", ""),
        ("EVENT: Firing\nEvent Start time: 1710010920000\nEvent Cancelled: false", ""),
        ("ACARA: Rapat\nWaktu mulai: 1710010920000\nDibatalkan: false", ""),
        ("ENCUESTA:\n¿Cuándo?\nOPCIÓN: Hoy (1 voto)\nOPCIÓN: Mañana (0 votos)", ""),
        ("Standort: https://maps.google.com/?q=52.5,13.4", ""),
        ("@\u2068~Cy\u2069 hello", "@Cy hello"),
        *[(text, text) for text in ("<sigh>", "어제 본 <오징어 게임>", "plan.pdf (final version)", "EVENT: at ours")],
    ],
)
def test_android_generated_text_is_removed(text, expected, read_log):
    assert read_log(surround_line(f"{ANDROID}Ann: {text}"))[0][1].text == expected


def test_recurring_markers_of_an_unlisted_language_are_removed(read_log):
    texts = ["<Faili haijajumuishwa>"] * 3 + [f"Sawa {index} <Ujumbe umehaririwa>" for index in range(3)]
    messages, _ = read_log("\n".join(f"{ANDROID}Ann: {text}" for text in texts))
    assert [message.text for message in messages] == ["", "", "", "Sawa 0", "Sawa 1", "Sawa 2"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Glazes.pdf • \u200e12 pages \u200e<attached: 00000003-Glazes.pdf>", ""),
        ("Glasuren • \u200e2 Seiten \u200e<Anhang: 00000003-Glasuren.pdf>", ""),
        ("Glazes \u200e<pièce jointe : 00000003-Glazes.xlsx>", ""),
        ("Glasuren.pdf • \u200e2 Seiten \u200eDokument weggelassen", ""),
        ("Look at this \u200e<attached: 00000004-PHOTO-2024-03-09.jpg>", "Look at this"),
        ("Schau\nmal \u200eBild weggelassen", "Schau\nmal"),
    ],
)
def test_ios_attachment_leaves_only_its_caption(text, expected, read_log):
    assert read_log(surround_line(f"\u200e{IOS}Ann: {text}", IOS))[0][1].text == expected


@pytest.mark.parametrize("suffix", [" has the key", " 1030 works", " km", ", @447700900456?"])
@pytest.mark.parametrize(
    "mention",
    [
        "@447700900123",
        "@6581234567",
        "@204812345678901",
        "@\u2068+44 7700 900123\u2069",
        "@\u2068\u202a+1\xa0(202)\xa0555\u20110143\u202c\u2069",
        "\u200e@\u2068+82 10-1234-5678\u2069",
        "@٤٤٧٧٠٠٩٠٠١٢٣",
    ],
)
def test_mentioned_and_speaking_numbers_do_not_reach_the_output(mention, suffix, tmp_path):
    speaker = "\u202a+44\xa07700\xa0900789\u202c"
    (tmp_path / "chat.txt").write_text(surround_line(f"{ANDROID}{speaker}: {mention}{suffix}"), "utf-8")
    prepare_dialogues(tmp_path / "chat.txt", tmp_path / "out.jsonl")
    _, turn, _ = json.loads((tmp_path / "out.jsonl").read_bytes())["turns"]
    assert re.match(r"@?<\w+>", turn)
    assert not re.search(r"\d", turn.replace("1030", ""))


@pytest.mark.parametrize(
    ("text", "is_generated"),
    [
        *[(text, True) for text in ("<Video Unread>", "Video Call 1:02:03", "Voice Call Canceled", "그룹콜 해요")],
        *[
            (text, True)
            for text in ("보이스톡 0:41", "메시지가 삭제되었습니다.", "The message has been deleted.", "写真")
        ],
        *[(text, False) for text in ("Voice Call later?", "보이스톡 할까", "메시지가 삭제되었습니다 라고 떠")],
    ],
)
def test_kakaotalk_generated_text_is_removed(text, is_generated, read_log):
    for log in (KAKAO_PC.format(f"[지아] [오후 7:03] {text}"), KAKAO_PHONE.format(f"2024. 3. 9. 19:03, A : {text}")):
        assert read_log(log)[0][1].text == ("" if is_generated else text)


def test_kakaotalk_header_may_have_no_break_spaces(read_log):
    assert read_log(KAKAO_PC.format("[지아]\xa0[오후\xa07:03]\xa0응"))[0][1].text == "응"
    assert read_log(KAKAO_PHONE.format("March 9, 2024, 7:03 PM, Ann : Yes".replace(" ", "\xa0")))[0][1].text == "Yes"
