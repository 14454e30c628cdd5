"""Messenger and Instagram: the `message_N.json` files of Meta's download, and Messenger's export of encrypted chats.

Reactions, calls, notices and unsent messages are omitted. Notices are in the account's language; outside English, only
those of attachments and reactions are recognized. Both layouts were checked against open-source parsers.
"""

import re
from collections.abc import Iterator

import msgspec

from tercet.corpus.messages import Message
from tercet.corpus.readers.records import JsonDocument, has_keys
from tercet.corpus.readers.source import Format, MessageIds, SourceFile, chain_exports

_NOTICE_TYPES = ("Call", "Subscribe", "Unsubscribe", "placeholder", "admin")
_MAX_NOTICE_CHARS = 300
# The app writes its notices as ordinary messages, in the language of the account.
_ACTIONS = (
    r"(?:sent (?:an attachment|a (?:photo|link|sticker|GIF|video|voice message|live location|location))"
    r"|shared a (?:story|post|reel)|unsent a message|(?:un)?pinned a message|(?:left|created) the group"
    r"|(?:added|removed) .+ (?:to|from) the (?:group|chat)|named the group .+|(?:created|removed) a poll.*"
    r"|changed the (?:group (?:photo|name)|(?:chat )?theme|chat colou?rs).*|set the (?:emoji|quick reaction) to .+"
    r"|(?:set|cleared) (?:the|your|his|her|their) (?:own )?nickname.*|(?:voted|removed .+ vote) for .+ in the poll.*"
    r"|(?:started|joined|missed) (?:an?|the|your) (?:(?:audio|video) )?(?:call|chat)(?: (?:from|with) .+)?"
    r"|started sharing video|waved at .+|a(?:vez)? envoyé une pièce jointe|ha(?:s)?t? einen Anhang gesendet"
    r"|(?:envió|enviaste|ha enviado) un archivo adjunto|enviou um anexo|ha(?:i)? inviato un allegato)"
)
_ACTION_NOTICE = re.compile(rf"(?P<subject>.{{1,80}}?) {_ACTIONS}\.?")
_SECOND_PERSON = ("You", "Vous", "Du", "Você", "Tú")
_NOTICE = re.compile(
    r"(?:.{1,80} [Rr]eacted|Reacted) \S+ to your message|(?:.{1,80} liked|Liked) a message"
    r"|(?:The )?(?:[Vv]ideo|[Aa]udio) (?:call|chat) ended|You are now connected on Messenger"
    r"|You can now (?:call|message) (?:and call )?each other and see .+|Say hi to your new Facebook friend, .+"
    r"|This poll is no longer available|.{1,80} wasn't notified about this message because .+"
    r"|(?:.{1,80} a|A) (?:réagi (?:avec |par )?\S+ à votre|aimé un) message"
    r"|(?:.{1,80} r|R)eaccionó con \S+ a tu mensaje|(?:.{1,80} r|R)eagiu com \S+ à sua mensagem"
    r"|(?:.{1,80} h|H)at mit \S+ auf deine Nachricht reagiert|Enviaste un archivo adjunto"
    r"|(?:.{1,80}님이 )?(?:첨부 파일을 보냈습니다|메시지를 좋아합니다|회원님의 메시지에 .{1,20}공감했습니다)"
    r"|(?:.{1,80}が)?添付ファイルを送信しました"
)


class _Share(msgspec.Struct):
    link: str | None = None


class _Message(msgspec.Struct):
    timestamp_ms: int
    sender_name: str = ""
    content: str | None = None
    type: str = "Generic"
    is_unsent: bool = False
    call_duration: int | None = None
    share: _Share | None = None


class _EncryptedMessage(msgspec.Struct, rename="camel"):
    timestamp: int
    sender_name: str = ""
    text: str | None = None
    type: str = "text"
    is_unsent: bool = False


class _Participant(msgspec.Struct):
    name: str | None = None


class _Chat(msgspec.Struct):
    messages: list[msgspec.Raw]
    participants: list[str | _Participant] = []
    thread_path: str | None = None
    thread_name: str | None = msgspec.field(default=None, name="threadName")  # of an encrypted chat


def _repair_mojibake(text: str) -> str:
    """Decode `text`, in which Meta has escaped each UTF-8 byte as a code point. Other text is returned unchanged."""
    try:
        return text.encode("latin-1").decode("utf-8")
    except UnicodeError:
        return text


def _is_notice(text: str, speaker: str, has_share: bool) -> bool:
    if len(text) > _MAX_NOTICE_CHARS:
        return False
    names = (speaker, speaker.partition(" ")[0])
    if has_share and speaker and text.startswith(f"{names[1]} ") and text.endswith("."):
        return True  # "Ann sent an attachment.", in any language
    # The subject distinguishes a notice from a typed "My sister left the group".
    action = _ACTION_NOTICE.fullmatch(text)
    if action and (action["subject"] in names or (action["subject"] in _SECOND_PERSON and text.endswith("."))):
        return True
    return bool(_NOTICE.fullmatch(text.rstrip(".。")))


def _iter_decoded_messages(document: JsonDocument, chat: _Chat, is_encrypted: bool) -> Iterator[_Message]:
    if is_encrypted:
        for _, record in document.iter_records(chat.messages, _EncryptedMessage):
            yield _Message(record.timestamp, record.sender_name, record.text, record.type, record.is_unsent)
        return
    for _, message in reversed(list(document.iter_records(chat.messages, _Message))):  # newest first
        message.sender_name, message.content = map(_repair_mojibake, (message.sender_name, message.content or ""))
        yield message


def _list_participants(chat: _Chat) -> list[str]:
    return [name if isinstance(name, str) else name.name or "" for name in chat.participants]


def _get_conversation_id(source: SourceFile, chat: _Chat) -> str:
    if chat.thread_path:  # as in inbox/ann_123, where only the number survives archiving and renaming
        return "messenger " + re.split("[/_]", chat.thread_path)[-1]
    names = sorted(_list_participants(chat))
    title = re.sub(r"_\d+$", "", chat.thread_name or "")  # the suffix is the chat's index in this export
    return f"messenger {title} {names}" if names else str(source)


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    document = JsonDocument(source)
    chat = document.decode_root(_Chat)
    source.add_participants(map(_repair_mojibake, _list_participants(chat)))
    conversation_id, message_ids = _get_conversation_id(source, chat), MessageIds()
    for message in _iter_decoded_messages(document, chat, has_keys(source.read_prefix(), "senderName")):
        text = (message.content or "").strip().removesuffix(" (edited)")
        is_event = message.is_unsent or message.type in _NOTICE_TYPES or message.call_duration is not None
        if is_event or _is_notice(text, message.sender_name, message.share is not None):
            text = ""
        message_id = message_ids.create_id(message.timestamp_ms)  # an edit changes only the text
        yield Message(conversation_id, message.sender_name or None, text, message.timestamp_ms / 1000, message_id)


def _is_messenger_export(prefix: str) -> bool:
    key_sets = (("sender_name", "timestamp_ms"), ("senderName", "isUnsent"), ("participants", "thread_path|threadName"))
    return any(has_keys(prefix, "messages", *keys) for keys in key_sets)


MESSENGER = Format(
    _is_messenger_export,
    chain_exports(_iter_messages),
    ("your_*_activity/*", "*_information/*.json", "*_off_of_*/*.json", "connections/*.json", "preferences/*.json"),
)
