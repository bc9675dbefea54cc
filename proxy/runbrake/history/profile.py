"""What a request shows of its agent, its task and its past, read alike in every format.

Conversations are told apart by this, and related by it. Each part is read only when it is asked for.
"""

import re
from functools import cached_property
from itertools import accumulate

from runbrake.core.events import Setup
from runbrake.core.types import digest
from runbrake.formats.content import parts_of
from runbrake.formats.documents import as_text
from runbrake.formats.media import MARKER, media_in
from runbrake.history import digests
from runbrake.history.conversation import Conversation, random_runs
from runbrake.history.landmarks import Landmarks, Scale

ARGUMENT_SCALE = Scale(window=24, key_length=16)
TASK_END = 8000
"""An argument is looked for within so many characters of either end of a task."""
MAX_CALL_IDS = 512
"""So many of a request's random words, the last ones, are taken for call ids."""
MAX_USER_TEXTS = 32
"""So many of a user's first texts are compared for a handoff."""
SHORT_DIGEST = 12
_INSTRUCTION_END = 100
_TASK_START = 10
_IDS_AND_NUMBERS = re.compile(r"\b[0-9A-Za-z_-]{20,}|\d[\d:./T-]{3,}")
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9 ,.:;_()-]{1,64}")


def short_digest(*parts: str) -> str:
    return digest(*parts)[:SHORT_DIGEST]


class Profile:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation

    @cached_property
    def _opening(self) -> range:
        """The messages before the model's first answer. A greeting may stand before the user's first words."""
        conversation = self.conversation
        has_user = False
        for at in range(len(conversation)):
            role = conversation.role(at)
            if has_user and role == "assistant":
                return range(at)
            has_user |= role == "user"
        return range(len(conversation))

    @property
    def is_an_opening(self) -> bool:
        return len(self._opening) == len(self.conversation) and not self.conversation.parent

    # The agent

    @cached_property
    def _instruction_text(self) -> str:
        conversation = self.conversation
        texts = conversation.instruction_texts()
        for at in self._opening:
            if conversation.role(at) in ("system", "developer"):
                texts.append(conversation.text(at))
        return "".join(texts)

    @cached_property
    def instructions(self) -> str:
        """A digest of the instructions, or nothing if there are none."""
        text = self._instruction_text
        return short_digest(text) if text else ""

    @cached_property
    def offered(self) -> set[str] | None:
        return self.conversation.wire.offered(self.conversation.body)

    @cached_property
    def setup(self) -> Setup:
        if self.offered is None:
            tools = "unknown"
        elif self.offered:
            tools = short_digest(*sorted(self.offered))
        else:
            tools = ""
        return Setup(self.instructions, tools, self._likenesses())

    def _likenesses(self) -> tuple[str, ...]:
        """Many agents fill a date, an id or a customer's details into instructions that are otherwise the same."""
        text = digests.without_spaces(_IDS_AND_NUMBERS.sub("", self._instruction_text))
        parts = [text]
        if len(text) >= 2 * _INSTRUCTION_END:
            parts += [text[:_INSTRUCTION_END], text[-_INSTRUCTION_END:]]
        return tuple(map(short_digest, parts))

    @cached_property
    def end_user(self) -> str:
        """A digest of whom the request is for, or nothing if it does not say."""
        names = [str(name) for name in self.conversation.body.end_user_fields() if name]
        return short_digest(names[0]) if names else ""

    # The task

    def _user_messages(self, positions: range) -> list[int]:
        conversation = self.conversation
        known = conversation.findings.is_a_users_text
        for at in positions:
            if at not in known:
                is_a_users = conversation.role(at) == "user"
                known[at] = is_a_users and bool(conversation.text(at) or not conversation.results_in(at))
        return [at for at in positions if known[at]]

    @cached_property
    def task_text(self) -> str:
        """What the user said before the first answer. Some clients put a message of their own before the task."""
        if self.conversation.parent:
            return ""
        return "\n".join(self.conversation.text(at) for at in self._user_messages(self._opening))

    @cached_property
    def task(self) -> str:
        if self.conversation.parent:
            return ""
        return short_digest(self.task_text, *map(self.conversation.media, self._user_messages(self._opening)))

    @cached_property
    def task_start(self) -> str:
        """This stays the same for an agent that writes its notes after its task."""
        return short_digest(self.task_text[:_TASK_START])

    @cached_property
    def task_landmarks(self) -> dict[int, list[int]]:
        text = self.task_text
        found = Landmarks(text[:TASK_END], ARGUMENT_SCALE).by_key()
        # The second stretch overlaps the first by a little, so that no argument falls between them.
        start = max(TASK_END - ARGUMENT_SCALE.shortest, len(text) - TASK_END)
        for key, positions in Landmarks(text[start:], ARGUMENT_SCALE).by_key().items():
            found.setdefault(key, []).extend(start + position for position in positions)
        return found

    def _user_texts(self, positions: range) -> list[str]:
        """Some clients merge a user's consecutive messages into one with several parts, so each part counts."""
        conversation = self.conversation
        texts = []
        for at in self._user_messages(positions):
            parts = [as_text(part.get("text")) for part in parts_of(conversation[at]) if "text" in part]
            first, *others = parts or [conversation.text(at)]
            texts += [first + conversation.media(at), *others]
        return texts

    @cached_property
    def user_texts(self) -> list[str]:
        return self._user_texts(range(len(self.conversation)))

    @cached_property
    def user_text_count(self) -> int:
        """The length of `user_texts`, for which only new messages are read."""
        counts = self.conversation.findings.user_text_counts
        positions = self._user_messages(range(len(self.conversation)))
        for at in positions:
            if at not in counts:
                counts[at] = len(self._user_texts(range(at, at + 1)))
        return sum(counts[at] for at in positions)

    @cached_property
    def users(self) -> str:
        """A digest of the user's opening messages. It is among the `user_prefixes` of a request that starts so."""
        prefixes = self._prefixes(self._user_texts(self._opening))
        return prefixes[-1] if prefixes else ""

    @cached_property
    def user_prefixes(self) -> list[str]:
        return self._prefixes(self.user_texts)

    def _prefixes(self, texts: list[str]) -> list[str]:
        if self.conversation.parent:
            return []
        return list(accumulate(texts[:MAX_USER_TEXTS], short_digest, initial=""))[1:]

    # All that it says

    @cached_property
    def text(self) -> str:
        """The instructions, the messages and the results. The arguments of calls are left out."""
        conversation = self.conversation
        texts = conversation.instruction_texts()
        for at in range(len(conversation)):
            results = [conversation.wire.text(result) for result in conversation.results_in(at)]
            own = conversation.text(at)
            # In Chat a result is a message of its own.
            if own not in results:
                results.append(own)
            texts += results
        return "\n".join(texts)

    @cached_property
    def has_unread_input(self) -> bool:
        """Whether the model reads more than `text`: a history or a prompt that the provider keeps, files or images."""
        conversation = self.conversation
        if (
            conversation.parent
            or conversation.thread()
            or conversation.wire.cost_params(conversation.body).unseen_input
        ):
            return True
        return any(MARKER.search(raw) and any(media_in(conversation[at])) for at, raw in enumerate(conversation.raw))

    def holds(self, text: str) -> bool:
        """Tell whether this text stands in the request."""
        # Most text is not there, and a piece that every encoder spells alike shows that without parsing the history.
        piece = max(_NEVER_ESCAPED.findall(text[:200]), key=len, default="")
        return piece.encode() in self.conversation.body.data and text in self.text

    @cached_property
    def call_ids_in_text(self) -> list[str]:
        return random_runs(self.text, MAX_CALL_IDS)

    @cached_property
    def call_ids(self) -> list[str]:
        """What may be the random part of a call's id, from the request's text, its calls and its results."""
        conversation = self.conversation
        ids = []
        for at in range(len(conversation)):
            ids += [conversation.wire.result_id(result) for result in conversation.results_in(at)]
            if conversation.role(at) == "assistant":
                calls = conversation.own_calls(at)
                ids += [f"{call.id} {call.arguments}" for call in calls]
        return [*random_runs(" ".join(ids), MAX_CALL_IDS), *self.call_ids_in_text]
