"""The record type that every reader yields."""

import msgspec


class Message(msgspec.Struct, array_like=True, gc=False):
    conversation_id: str  # a chat, channel or discussion; a reply has that of its parent
    speaker: str | None  # None if unknown; such messages are never merged into one turn
    text: str  # empty for a placeholder that can still have replies, such as a photo or a deleted comment
    time: float | None = None  # in seconds
    id: str | None = None
    parent_id: str | None = None  # of the message that it replies to
    is_in_timeline: bool = True  # in a timeline, a message without `parent_id` replies to the previous one
    is_trained: bool = True  # false for a turn that the file marks as context only
    thread: str | None = None  # set if the file specifies which conversations belong together
    sequence_number: int = 0  # among all messages read; set by `MessageSpool`
    export_id: int = 0  # nonzero in formats whose exports may contain different revisions of one `id`
    edit_time: float | None = None  # of the last edit, in seconds
    is_ordered: bool = False  # the reader's order is kept, instead of sorting the conversation by `time`
    is_dated: bool = True  # false if the order of day and month is unknown, so that `time` gives only the sessions
