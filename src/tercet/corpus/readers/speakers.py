"""Speaker names for formats that identify a user by id, since display names are not unique."""

from collections import Counter


class SpeakerNames:
    """Gives each user one name. The second user with the display name `Alex` is `Alex (2)`."""

    def __init__(self, participants: set[str]) -> None:
        self._participants = participants  # receives every display name, including those after a rename
        self._names_by_id: dict[str, str] = {}
        self._user_counts = Counter[str]()  # by case-folded name, because --speaker ignores case

    def assign_name(self, user_id: str | None, display_name: str | None) -> str | None:
        if not user_id or not display_name:
            return display_name or None
        self._participants.add(display_name)
        if user_id not in self._names_by_id:
            self._user_counts[display_name.casefold()] += 1
            user_count = self._user_counts[display_name.casefold()]
            self._names_by_id[user_id] = display_name if user_count == 1 else f"{display_name} ({user_count})"
        return self._names_by_id[user_id]
