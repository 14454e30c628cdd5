"""KakaoTalk exports in Korean or English: text from a PC, Android or iOS, and CSV from a Mac.

Joins, invitations, deleted messages and placeholders such as `사진` and `Emoticon` are omitted.
"""

import re
import unicodedata
from collections.abc import Iterator

from msgspec.structs import replace

from tercet.corpus.messages import Message
from tercet.corpus.readers.logs import CORRUPT_HEADER_REASON, LogEntry, has_leading_match, iter_log_messages
from tercet.corpus.readers.overlaps import merge_files
from tercet.corpus.readers.source import Format, SourceFile
from tercet.corpus.readers.spreadsheets import iter_table_messages
from tercet.corpus.readers.timestamps import DASHES, DATE, DATE_TIME, TIME, Timestamp
from tercet.corpus.tables import find_header

_DAY = rf"(?:[A-Z][a-z]+day,\s)?(?P<date>{DATE})(?:\s\S요일|\s?\S曜日|,?\s[A-Z][a-z]+day)?"
_PC_DAY = re.compile(rf"[{DASHES}]{{5,}}\s{_DAY}\s[{DASHES}]{{5,}}\s*$")
_PC_MESSAGE = re.compile(rf"^\[(?P<speaker>.{{1,100}}?)\][^\S\n]\[(?P<time>{TIME})\][^\S\n]?(?P<text>.*)", re.MULTILINE)
# Older English versions for Android put the time first.
_PHONE_TIME = rf"(?:{DATE_TIME}|(?P<leading_time>{TIME}),\s(?P<trailing_date>{DATE}))"
_PHONE_MESSAGE = re.compile(
    rf"^{_PHONE_TIME},[^\S\n](?P<speaker>.{{1,100}}?)[^\S\n]:(?:[^\S\n]|$)(?P<text>.*)", re.MULTILINE
)
_CORRUPT_HEADER = re.compile(
    r"\[(?P<pc_speaker>.{1,100}?)\]\s*\[[^\]\d]{0,10}\d+[:.][^\]]{1,12}\]"
    r"|(?:\w{3,9}\s)?(?:\d+\D{1,12}){3}\d.{0,12},\s*(?P<speaker>.{1,100}?)\s:(?:\s|$)"
)
_PHONE_NOTICE = re.compile(rf"{_PHONE_TIME}(?:[,:]\s.*)?\s*$")
_PHONE_DAY = re.compile(rf"(?=.*(?:요일|曜日|day)){_DAY}\s*$")
_SAVED_DATE = re.compile("(?:저장한 날짜|Date Saved|保存した日付) ?:")
_NAME = r"[^\sa-z]\S*+"
_DELETION = (
    r"(?:삭제된 메시지입니다|메시지가 삭제되었습니다|(?:채팅방 )?관리자가 메시지를 가렸습니다)\.?"
    r"|(?:This|The) message (?:has been|was) (?:deleted|hidden by (?:the )?(?:chatroom )?(?:admin|host)\w*)\."
    r"|削除されたメッセージです。|メッセージが削除されました。"
)
_NOTICE = re.compile(
    r".{1,100}님[이을] (?:.*님을 )?(?:들어왔|나갔|초대하였|초대했|내보냈|부?방장이 되었|부방장에서 해제되었)습니다\..*"
    rf"|{_DELETION}|방장이 .*변경되었습니다\."
    r"|운영정책을 위반한 메시지로.*|(?!I ).{1,100} (?:joined|left) (?:this|the) chatroom\."
    rf"|(?!I |We ){_NAME}(?: {_NAME})* invited {_NAME}(?:(?: and)? {_NAME})*(?<=\.)"
)
_MEDIA = (
    r"사진(?: \d+장)?|동영상|이모티콘|음성 ?메시지|Photo|\d+ [Pp]hotos|Videos?|Emoticons?|Voice (?:Note|Message)"
    r"|写真(?: ?\d+枚)?|動画|スタンプ|絵文字|ボイスメッセージ"
)
_CALL = (
    r"보이스톡|페이스톡|그룹콜|라이브톡|(?:Group )?(?:Voice|Video|Group) Call|(?:Voice|Face|Live) ?Talk|ボイストーク"
)
_CALL_STATUS = r"해요\.?|\d+(?::\d\d){1,2}|취소|부재중|응답 ?없음|종료|(?i:cancell?ed|missed|no answer|declined|ended)"
_PLACEHOLDER = re.compile(
    rf"{_MEDIA}|[(<](?i:{_MEDIA})(?: 읽지 않음| (?i:unread|not read))?[)>]|{_DELETION}"
    r"|(?:파일|File|ファイル): .*\.\w+|(?:지도|연락처|샵검색): .*|[0-9a-f]{32,}\.\w{3,4}"
    rf"|(?:{_CALL})(?:[ :]{{0,3}}(?:{_CALL_STATUS}))|(?:Missed )?(?:Voice|Video|Group) Call"
)
_EMOTICON = re.compile(r"^\((?:이모티콘|[Ee]moticons?)\)\s*")  # accompanies a text


def _is_mac_csv(prefix: str) -> bool:
    return find_header(prefix.splitlines(), {"date", "user", "message"}.issubset) is not None


def _is_mac_notice(message: Message) -> bool:
    """Detect a system notice, which a Mac export attributes to the person whom it is about."""
    text = _normalize_text(message.text)
    if message.speaker is None or text.startswith(f"{_normalize_text(message.speaker)} invited "):
        return True
    return " invited " not in text and bool(_NOTICE.fullmatch(text))


def _normalize_text(text: str) -> str:
    """Return `text` in the normalization form of the patterns. A Mac may store Hangul decomposed."""
    return unicodedata.normalize("NFKC", text)


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    if _is_mac_csv(source.read_prefix()):
        return (
            replace(m, text=_remove_placeholders(m.text)) for m in iter_table_messages(source) if not _is_mac_notice(m)
        )
    entries: list[LogEntry] = []
    speakers: set[str] = set()
    pc_date, is_in_message = None, False
    for line_number, line in enumerate(map(str.rstrip, source.iter_lines()), 1):
        if match := _PC_MESSAGE.match(line) or (pc_date is None and _PHONE_MESSAGE.match(line)):
            groups = match.groupdict()
            date = groups.get("date") or groups.get("trailing_date") or pc_date or "1970-01-01"
            timestamp = Timestamp(date, groups["time"] or groups["leading_time"])
            entries.append(LogEntry(line_number, timestamp, match["speaker"], [match["text"]]))
            speakers.add(match["speaker"])
            is_in_message = True
        elif heading := _PC_DAY.match(line):
            pc_date, is_in_message = heading["date"], False
        elif _NOTICE.fullmatch(line) or (pc_date is None and (_PHONE_NOTICE.match(line) or _PHONE_DAY.match(line))):
            is_in_message = False
        elif (header := _CORRUPT_HEADER.match(line)) and (
            not entries or header["pc_speaker" if pc_date else "speaker"] in speakers
        ):
            source.record_error(line_number, CORRUPT_HEADER_REASON)
            is_in_message = False
        elif is_in_message:
            entries[-1].lines.append(line)
    return iter_log_messages(source, entries, _remove_placeholders)


def _remove_placeholders(text: str) -> str:
    text = _EMOTICON.sub("", text)
    return "" if all(_PLACEHOLDER.fullmatch(line) for line in _normalize_text(text).splitlines()) else text


def _is_kakao_export(prefix: str) -> bool:
    has_title = has_leading_match(prefix, _SAVED_DATE)
    return any(
        (has_title and pattern.search(prefix))
        or (has_leading_match(prefix, pattern) and len(pattern.findall(prefix)) > 1)
        for pattern in (_PC_MESSAGE, _PHONE_MESSAGE)
    ) or _is_mac_csv(prefix)


KAKAOTALK = Format(_is_kakao_export, merge_files(_iter_messages))
