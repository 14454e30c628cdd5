"""Selection of the latest revision of each message, where overlapping exports contain it under one id."""

from collections import defaultdict

from msgspec.structs import replace

from tercet.corpus.deletions import find_deleted_ids
from tercet.corpus.messages import Message


def select_latest_revisions(conversation: list[Message]) -> tuple[list[Message], int]:
    """Return one copy of each message: the last one edited, else that of the export that ends last, else an empty one.

    The reply link is that of the export that starts first, because a later one may lack the start of a thread.
    A message that was deleted without a placeholder becomes empty. The second result is the number of those.
    """
    if not conversation[0].export_id or len({message.export_id for message in conversation}) == 1:
        return conversation, 0
    messages_by_export = defaultdict[int, list[Message]](list)
    copies_by_id = defaultdict[object, list[Message]](list)
    for message in conversation:
        messages_by_export[message.export_id].append(message)
        copies_by_id[message.id or message.sequence_number].append(message)
    times_by_export = {key: [message.time or 0 for message in export] for key, export in messages_by_export.items()}
    start_times = {export_id: min(times) for export_id, times in times_by_export.items()}
    end_times = {export_id: max(times) for export_id, times in times_by_export.items()}
    messages, deleted_ids, deleted_count = [], find_deleted_ids(messages_by_export.values()), 0
    for copies in copies_by_id.values():
        # The last key makes the result independent of the order of the files.
        latest = max(
            copies, key=lambda copy: (copy.edit_time or 0, end_times[copy.export_id], not copy.text, copy.text)
        )
        if latest.text and latest.id in deleted_ids:
            latest, deleted_count = replace(latest, text=""), deleted_count + 1
        earliest = min(copies, key=lambda copy: (start_times[copy.export_id], -end_times[copy.export_id]))
        messages.append(replace(latest, parent_id=earliest.parent_id, is_in_timeline=earliest.is_in_timeline))
    return messages, deleted_count
