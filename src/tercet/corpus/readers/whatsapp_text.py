"""Removal of the text that WhatsApp generates. iOS marks it with U+200E; Android writes it in the phone's language."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from tercet.corpus.readers.timestamps import BIDI_MARKS, normalize_characters

_MIN_MARKER_COUNT = 3  # from which a marker in an unlisted language counts as generated
_WITHOUT_MARKS = str.maketrans(dict.fromkeys(BIDI_MARKS))
_MENTION = re.compile(rf"@[{BIDI_MARKS}]*(?:\u2068(?P<isolated>[^\u2068\u2069\n]{{1,100}})\u2069|\+?\d{{7,}})")
_PHONE_NUMBER = re.compile(r"[+(\s]*[0-9](?:[-. ()]*[0-9]){6,}\+?")
_MARKER = re.compile(r"(?P<mark>[\u200e\u200f])?<(?P<label>[^<>\n]{2,60})>[\u200e\u200f]?$")
_MEDIA_LABEL = re.compile(
    r"(?i)m[eéií]di[aeoä]|medya|ме[дј][иія]|медіа|μέσ[αω]|מדיה|وسائ[طل]|رسانه|میڈیا|मीडिया|मीडीया|মিডিয|મીડિયા"
    r"|ஊடக|மீடியா|మీడియా|สื่อ|phương tiện"
    r"|メディア|媒[体體]|影音|미디어|omit|omis|omess|ausgeschlossen|ocult|weggelaten|생략|제외|첨부|省略|忽略"
)
_EDIT_LABEL = re.compile(
    r"(?i)\bedit(?:ed|ó|ad[oa]|at)\b|diedit|disunting|bearbeitet|modifi(?:é|cat)|bewerkt|düzenlendi|redigera|redigere"
    r"|muokat|edytowan|upraven|szerkeszt|изменено|отредактир|змінено|відредаг|επεξεργ|נערכה|تعديل|ویرایش|संपादित|एडिट"
    r"|แก้ไข|chỉnh sửa|編集|编辑|編輯|(?:편집|수정)(?:됨|되었|했)"
)
_FILE_LINE = re.compile(r"(?P<name>.{1,255}\.\w{2,5}) [(<](?P<label>[^()<>\d]{2,40})[)>]")
_MEDIA_FILE = re.compile(r"[A-Z]{3,5}-\d{8}-WA\d+\.\w+|[\d-]{8,}-[A-Z]+-[\d-]+\.\w+|.*\.vcf")
_FILE_LABEL = re.compile(
    r"(?i)(?:file )?attached|archivo adjunto|(?:arquivo|ficheiro) anexado|Datei angehängt|fichier joint|file allegato"
    r"|bestand bijgevoegd|file terlampir|dosya ekli|файл добавлен|파일 첨부됨"
    r"|ファイル添付済み|附件檔案|文件附件|الملف مرفق"
)
_IOS_ATTACHMENT = re.compile(
    r"[\u200e\u200f]?<\s?[^<>:\n]{1,40}:\s[\u200e\u200f\u2068]?\d{5,}-[^<>\n]{1,255}>$"
    r"|(?:\u200e|^(?=<attached: ))<[^<>:\n]{1,40}:\s[^<>\n]{1,255}>$"
    r"|(?:^|\u200e)(?:image|video|video note|audio|sticker|GIF|document) omitted$|\bdocument omitted$",
    re.MULTILINE,
)
_IOS_LABEL = re.compile(r"[\u200e\u200f][^\u200e\u200f\n]{1,60}$")
_DOCUMENT_TITLE = re.compile(r".{1,255}(?:\s•\s[^•]{1,30}|\.[A-Za-z]\w{1,4})\s*")
_RECORD = re.compile(
    r"[^\n:a-z]{2,20}: ?\n.*\n(?P<option>[^\n:a-z]{2,20}): [^\n]*\n(?P=option): [^\n]*\([^\n()]{1,20}\)"  # a poll
    r"|POLL:\n.*|[^\n:]{2,20}: [^\n]*\n[^\n:]{2,40}: \d{13}\n[^\n:]{2,40}: .*"  # an event, with its start in ms
    r"|[^\n:]{2,80}: https://(?:maps\.google\.com/\?q=[-\d.,]+|foursquare\.com/v/\w+)|[Ll]ocation: https://maps\S+"
    r"|Waiting for this message.*|Messages and calls are end-to-end encrypted.*|This message was deleted by admin.*",
    re.DOTALL,
)
# Android marks these in no way. Each line has the notices of one language.
_NOTICES = """
this message was deleted|you deleted this message|contact card omitted|null|live location shared
missed voice call|missed video call|missed group voice call|missed group video call|missed group call
삭제된 메시지입니다|이 메시지는 삭제되었습니다|이 메시지가 삭제되었습니다|이 메시지를 삭제했습니다|메시지를 삭제했습니다
부재중 음성 통화|부재중 영상 통화|부재중 음성통화|부재중 영상통화
se eliminó este mensaje|eliminaste este mensaje|este mensaje fue eliminado|llamada perdida|videollamada perdida
llamada de voz perdida|esperando este mensaje|ubicación en tiempo real compartida
mensagem apagada|esta mensagem foi apagada|você apagou esta mensagem|esta mensagem foi eliminada|eliminou esta mensagem
apagou esta mensagem|chamada de voz perdida|chamada de vídeo perdida|ligação de voz perdida|aguardando mensagem
diese nachricht wurde gelöscht|du hast diese nachricht gelöscht|verpasster sprachanruf|verpasster videoanruf
ce message a été supprimé|vous avez supprimé ce message|appel vocal manqué|appel vidéo manqué
questo messaggio è stato eliminato|hai eliminato questo messaggio|chiamata vocale persa|videochiamata persa
dit bericht is verwijderd|je hebt dit bericht verwijderd|u hebt dit bericht verwijderd|gemiste spraakoproep
pesan ini dihapus|pesan ini telah dihapus|anda menghapus pesan ini|anda telah menghapus pesan ini|menunggu pesan ini
panggilan suara tak terjawab|panggilan video tak terjawab|mesej ini telah dipadam|anda memadam mesej ini
bu mesaj silindi|bu mesajı sildiniz|cevapsız sesli arama|cevapsız görüntülü arama
данное сообщение удалено|это сообщение удалено|сообщение удалено|вы удалили данное сообщение|вы удалили это сообщение
пропущенный аудиозвонок|пропущенный видеозвонок|це повідомлення видалено|ви видалили це повідомлення
ta wiadomość została usunięta|usunąłeś(-aś) tę wiadomość|usunięto wiadomość|tato zpráva byla odstraněna
det här meddelandet har raderats|du raderade det här meddelandet|denne besked blev slettet|denne meldingen ble slettet
tämä viesti poistettiin|poistit tämän viestin|acest mesaj a fost șters|ai șters acest mesaj|ezt az üzenetet törölték
αυτό το μήνυμα διαγράφηκε|διαγράψατε αυτό το μήνυμα
تم حذف هذه الرسالة|لقد حذفت هذه الرسالة|أنت حذفت هذه الرسالة|مكالمة صوتية فائتة|مكالمة فيديو فائتة|این پیام حذف شد
הודעה זו נמחקה|ההודעה הזו נמחקה|מחקת את ההודעה הזו|מחקת הודעה זו
यह संदेश हटा दिया गया था|यह संदेश हटा दिया गया है|यह संदेश मिटाया गया|आपने यह संदेश मिटाया|यह मैसेज डिलीट कर दिया गया है
आपने यह मैसेज डिलीट कर दिया है|এই মেসেজটি মুছে ফেলা হয়েছে|ข้อความนี้ถูกลบแล้ว|คุณลบข้อความนี้แล้ว
tin nhắn này đã bị xóa|bạn đã xóa tin nhắn này
このメッセージは削除されました|このメッセージを削除しました|此消息已删除|这条消息已被删除|你已删除这条消息|此訊息已刪除|你已刪除此訊息
"""


def _normalize_notice(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".。।")


_NOTICE_SET = frozenset(map(_normalize_notice, re.split(r"[|\n]", _NOTICES)))


def remove_marks(text: str) -> str:
    return text if text.isascii() else text.translate(_WITHOUT_MARKS)


def is_phone_number(name: str) -> bool:
    return bool(_PHONE_NUMBER.fullmatch(normalize_characters(name).strip()))


def _render_mention(mention: re.Match[str]) -> str:
    """Render a number in international format, which masking detects, and a name without the `~` of a non-contact."""
    target = remove_marks(mention["isolated"] or mention[0][1:]).strip("~ \u202f\u00a0")
    return "@+" + re.sub(r"\D", "", normalize_characters(target)) if is_phone_number(target) else f"@{target}"


def remove_ios_label(text: str) -> str:
    """Remove the attachment's label, in any language, from a message whose header starts with a directional mark."""
    return _remove_attachment(text, _IOS_ATTACHMENT.search(text) or _IOS_LABEL.search(text))


def _remove_attachment(text: str, label: re.Match[str] | None) -> str:
    """Remove `label`, and a document's title before it. A caption remains."""
    if label is None:
        return text
    caption, separator, title = text[: label.start()].rpartition("\n")
    is_document = _DOCUMENT_TITLE.fullmatch(remove_marks(title)) or "document omitted" in label[0]
    is_file_name = title.strip() and f"-{remove_marks(title).strip()}." in label[0]
    return caption + ("" if is_document or is_file_name else separator + title) + text[label.end() :]


class TextCleaner:
    """Extracts the typed text of messages. It learns the markers of an unlisted language from all `texts` of a file."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._file_labels: set[str] = set()
        self._marker_counts = Counter[tuple[str, bool]]()  # by label, and whether it is the entire line
        for text in texts:
            first_line = remove_marks(text.partition("\n")[0])
            if file := _match_file_line(first_line):
                self._file_labels.update([file["label"]] if _MEDIA_FILE.fullmatch(file["name"]) else [])
            elif first_line.endswith(">") and (marker := _MARKER.search(first_line)):
                self._marker_counts[marker["label"], marker.start() == 0] += 1

    def extract_text(self, text: str) -> str:
        if "@" in text:
            text = _MENTION.sub(_render_mention, text)
        if ">" in text or "omitted" in text:
            text = self._remove_edit_marker(text)
            text = _remove_attachment(text, _IOS_ATTACHMENT.search(text)).strip()
        first_line, _, caption = remove_marks(text).strip().partition("\n")
        if (file := _match_file_line(first_line)) and (
            file["label"] in self._file_labels or _FILE_LABEL.fullmatch(file["label"]) or text.startswith("\u200e")
        ):
            return caption.removeprefix(file["name"]).strip()
        if (marker := _MARKER.match(first_line)) and self._is_generated(marker, _MEDIA_LABEL, is_entire_line=True):
            return caption.strip()
        if text.startswith("\u200e") and not first_line.startswith("@"):
            return ""
        text = remove_marks(text).strip()
        is_notice = len(text) < 60 and _normalize_notice(text) in _NOTICE_SET
        return "" if is_notice or _RECORD.fullmatch(text) else text

    def _remove_edit_marker(self, text: str) -> str:
        marker = _MARKER.search(text)
        if not marker or not marker.start() or ":" in marker["label"] or _FILE_LABEL.fullmatch(marker["label"]):
            return text
        is_generated = marker["mark"] == "\u200e" or self._is_generated(marker, _EDIT_LABEL, is_entire_line=False)
        return text[: marker.start()].rstrip() if is_generated else text

    def _is_generated(self, marker: re.Match[str], known_label: re.Pattern[str], is_entire_line: bool) -> bool:
        """People also type angle brackets, as in `<sigh>` or around a Korean title."""
        label = marker["label"]
        is_recurring = self._marker_counts[label, is_entire_line] >= _MIN_MARKER_COUNT
        is_sentence = " " in label and not label[0].islower() and not re.search("[가-힣]", label)
        return bool(known_label.search(label)) or (is_recurring and is_sentence)


def _match_file_line(line: str) -> re.Match[str] | None:
    return _FILE_LINE.fullmatch(line) if line.endswith((")", ">")) else None
