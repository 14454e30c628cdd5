"""LINE's text exports. A phone separates time, name and text with tabs; a PC uses spaces, which names also contain.

A name of several words is therefore inferred from the common prefix of at least two messages. Japanese, English,
Chinese and Thai were checked against open-source parsers. Korean headings and most of the PC's notices were not.
"""

import calendar
import contextlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator

from tercet.corpus.messages import Message
from tercet.corpus.readers.logs import LogEntry, iter_log_messages
from tercet.corpus.readers.overlaps import merge_files
from tercet.corpus.readers.source import Format, SourceFile
from tercet.corpus.readers.timestamps import TIME, Timestamp

_MAX_NAME_WORDS = 4
_WEEKDAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_BUDDHIST_ERA_OFFSET, _MIN_BUDDHIST_YEAR = 543, 2400
_WEEKDAY = (
    r"[(（]?(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6}|[月火水木金土日](?:曜日)?|[월화수목금토일](?:요일)?"
    r"|(?:星期|[週周])?[一二三四五六日天]"
    r"|(?:วัน)?(?:จันทร์|อังคาร|พุธ|พฤหัสบดี|พฤหัส|ศุกร์|เสาร์|อาทิตย์|พฤ|อา|[จอพศส]))\.?[)）]?"
)
_DATE = r"(\d{1,4}) ?[-/.年년] ?(\d{1,2}) ?[-/.月월] ?(\d{1,4})[.日일]?"
_DAY = re.compile(rf"(?:{_WEEKDAY},? ?)?{_DATE}(?: ?{_WEEKDAY})?")
_DAY_IN_ANY_LANGUAGE = re.compile(rf"(?:[^\d\s]{{1,14}} )?{_DATE}(?: ?[^\d\s]{{1,14}})?")
_PC_DAY = re.compile(r"(\d{4})\.(\d\d)\.(\d\d) [^\d\s]{2,14}")
_PHONE_MESSAGE = re.compile(rf"(?P<time>{TIME})\t(?:(?P<speaker>[^\t]*)\t)?(?P<text>.*)")
_PC_MESSAGE = re.compile(r"(?P<time>\d\d:\d\d) (?P<text>\S.*)")
_MEDIA = (
    "Photos?|Stickers?|Videos?|Voice message|Audio|File|Contact|Gift"
    "|写真|画像|スタンプ|動画|ボイスメッセージ|ファイル|連絡先|プレゼント"
    "|사진|스티커|동영상|음성 ?메시지|파일|연락처|선물"
    "|照片|[圖图]片|貼圖|贴图|影片|视频|視頻|語音訊息|语音[消信]息|檔案|文件|聯絡資訊|联系人|禮物|礼物"
    "|รูป(?:ภาพ)?|ภาพ|สติ๊?กเกอร์|วิดีโอ|ข้อความเสียง|ไฟล์|รายชื่อติดต่อ|ของขวัญ"
)
_POST = (
    "Location|Albums?|Notes?|Poll|位置情報|アルバム|ノート|投票|위치 ?정보|위치|앨범|노트|투표"
    "|位置(?:訊息|資訊|信息)?|相簿|相册|記事本|记事本|ตำแหน่ง(?:ที่ตั้ง)?|อัลบั้ม|โน้ต|โหวต"
)
_PLACEHOLDER = re.compile(rf"\[(?:{_MEDIA})\]|\[(?:{_POST})\].*|☎(?!\ufe0f).{{1,60}}|ยกเลิกข้อความ", re.DOTALL)
_PC_PLACEHOLDER = re.compile(
    rf"{_MEDIA}|(?:Call time|通話時間|통화 ?시간|通话时间|เวลาโทร) ?[\d:]+|Missed call|Canceled call|No answer"
    r"|不在着信|부재중 전화|未接來電|未接来电|สายที่ไม่ได้รับ"
)
_PC_NOTICE = re.compile(  # a phone writes notices without a speaker
    r".{0,80}(?: unsent a message\.| (?:joined|left) the (?:group|chat)\.| invited .{1,80} to the group\."
    r"|メッセージの送信を取り消しました。?|が(?:グループ[にを])?(?:参加|退会|退出)しました。|をグループに(?:招待|追加)しました。"
    r"|메시지를? (?:전송을|보내기를) 취소했습니다\.?|님이 (?:그룹에 참여했|그룹을 나갔|들어왔|나갔)습니다\."
    r"|已收回訊息|已?撤回了?一?条?[消信]息|已?(?:加入|退出|離開)(?:群組|群组|聊天)。?|ยกเลิกข้อความ(?:แล้ว)?|เข้าร่วมกลุ่ม)"
)


def _normalize_line(line: str) -> str:
    return unicodedata.normalize("NFC", line).replace("\xa0", " ").rstrip()


def _format_date(heading: re.Match[str]) -> str:
    """Return the Gregorian date of `heading`: year first if the weekday decides the order of day and month."""
    first, second, third = (int(n) - _BUDDHIST_ERA_OFFSET * (int(n) > _MIN_BUDDHIST_YEAR) for n in heading.groups())
    dates = []
    for month, day in {(first, second), (second, first)} if third > 99 else ():
        with contextlib.suppress(ValueError):
            if _WEEKDAY_NAMES[calendar.weekday(third, month, day)] in heading[0]:
                dates.append(f"{third}/{month}/{day}")
    return dates[0] if len(dates) == 1 else f"{first}/{second}/{third}"


def _parse_entries(source: SourceFile, lines: list[str], is_pc_export: bool) -> list[LogEntry]:
    """Group `lines` into entries. In a PC export, the name remains in the text."""
    message_pattern = _PC_MESSAGE if is_pc_export else _PHONE_MESSAGE
    entries: list[LogEntry] = []
    date = None
    for index, line in enumerate(lines):
        is_after_blank = date is None or not lines[index - 1].strip()
        day_pattern = _PC_DAY if is_pc_export else _DAY_IN_ANY_LANGUAGE if is_after_blank else _DAY
        if (heading := day_pattern.fullmatch(line.strip())) and (
            is_pc_export or _is_day_heading(lines, index, is_after_blank)
        ):
            date = _format_date(heading)
        elif date and (match := message_pattern.match(line)):
            speaker = (match.groupdict().get("speaker") or "").strip() or None
            entries.append(LogEntry(index + 1, Timestamp(date, match["time"]), speaker, [match["text"]]))
        elif entries:
            entries[-1].lines.append(line)
        elif message_pattern.match(line):
            source.record_error(index + 1, "no date heading precedes the message")
    return entries


def _is_day_heading(lines: list[str], index: int, is_after_blank: bool) -> bool:
    """Distinguish a heading from a date on the last line of a message, which has no weekday."""
    next_line = next((line for line in lines[index + 1 : index + 3] if line.strip()), "")
    return bool(_PHONE_MESSAGE.match(next_line)) and (is_after_blank or not re.fullmatch(_DATE, lines[index].strip()))


def _count_name_words(texts: list[list[str]], word_count: int = 1) -> Iterator[tuple[list[str], int]]:
    """Yield each of `texts`, which share their first `word_count` words, with the number of words in its name.

    The next word belongs to the name if nearly all texts have it, or one of a few when people share a first word.
    """
    groups = defaultdict[str, list[list[str]]](list)
    for words in texts:
        groups[words[word_count] if len(words) > word_count + 1 else ""].append(words)
    counts = Counter({word: len(group) for word, group in groups.items() if word})
    candidates = dict(counts.most_common(3 if len(texts) >= 30 else 1))
    is_plausible = len(texts) > 3 or (
        len(texts) > 1 and all(len(word) > 1 and not word.islower() for word in candidates)
    )
    is_name_longer = is_plausible and word_count < _MAX_NAME_WORDS and sum(candidates.values()) >= 0.95 * len(texts)
    for word, group in groups.items():
        if is_name_longer and candidates.get(word, 0) > 1:
            yield from _count_name_words(group, word_count + 1)
        else:
            yield from ((words, word_count) for words in group)


def _separate_speakers(entries: list[LogEntry]) -> list[LogEntry]:
    """Move the name from the text of each entry of a PC export to its `speaker`, and remove notices."""
    entries = [entry for entry in entries if not _PC_NOTICE.fullmatch(entry.lines[0].strip())]
    texts = [entry.lines[0].split(" ", _MAX_NAME_WORDS + 1) for entry in entries]
    groups = defaultdict[str, list[list[str]]](list)
    for words in texts:
        groups[words[0]].append(words)
    name_lengths = {id(words): count for group in groups.values() for words, count in _count_name_words(group)}
    messages: list[LogEntry] = []
    for index, (entry, words) in enumerate(zip(entries, texts, strict=True)):
        # A line of a message may start with a time too. Its first word is then unique, and its time out of sequence.
        times = [other.timestamp for other in entries[max(0, index - 1) : index + 2]]
        if messages and len(groups[words[0]]) == 1 and (len(words) == 1 or not _is_in_sequence(times)):
            messages[-1].lines += [f"{entry.timestamp.time} {entry.lines[0]}", *entry.lines[1:]]
        else:
            name_length = name_lengths[id(words)]
            entry.speaker, entry.lines[0] = " ".join(words[:name_length]), " ".join(words[name_length:])
            messages.append(entry)
    return messages


def _is_in_sequence(timestamps: list[Timestamp]) -> bool:
    times = [timestamp.time for timestamp in timestamps if timestamp.date == timestamps[1].date]
    return times == sorted(times)


def _extract_phone_text(text: str) -> str:
    if "\n" in text and text.startswith('"') and text.endswith('"'):  # quoted as in CSV
        text = text[1:-1].replace('""', '"')
    return "" if _PLACEHOLDER.fullmatch(text) else text


def _extract_pc_text(text: str) -> str:
    return "" if _PLACEHOLDER.fullmatch(text) or _PC_PLACEHOLDER.fullmatch(text) else text


def _is_pc_export(prefix: str) -> bool:
    lines = [_normalize_line(line) for line in prefix.split("\n") if line.strip()]
    if not any(map(_PC_DAY.fullmatch, lines[:3])):
        return False
    texts = [match["text"] for match in map(_PC_MESSAGE.match, lines) if match]
    names = [text.partition(" ")[0] for text in texts if not _PC_NOTICE.fullmatch(text)]
    # The entries of a diary start with various words, or with a pronoun.
    return len(names) > 2 and len(set(names)) <= max(2, len(names) // 3 + 1) and not {"I", "We"} & set(names[:20])


def _is_phone_export(prefix: str) -> bool:
    lines = [_normalize_line(line) for line in prefix.split("\n", 50)[:50] if line.strip()][:8]
    messages = [match for match in map(_PHONE_MESSAGE.match, lines) if match]
    if messages and lines[0].startswith("[LINE]"):
        return True
    has_heading = any(_DAY_IN_ANY_LANGUAGE.fullmatch(line.strip()) for line in lines[:3])
    return has_heading and sum(match["speaker"] is not None for match in messages) > 1


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    lines = list(map(_normalize_line, source.iter_lines()))
    first_line = next((line.strip() for line in lines if line.strip()), "")
    prefix = source.read_prefix()
    if _is_phone_export(prefix) or not (_is_pc_export(prefix) or _PC_DAY.fullmatch(first_line)):
        return iter_log_messages(source, _parse_entries(source, lines, is_pc_export=False), _extract_phone_text)
    return iter_log_messages(
        source, _separate_speakers(_parse_entries(source, lines, is_pc_export=True)), _extract_pc_text
    )


LINE = Format(lambda prefix: _is_phone_export(prefix) or _is_pc_export(prefix), merge_files(_iter_messages))
