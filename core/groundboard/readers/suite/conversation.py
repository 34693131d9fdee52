"""Parse conversations, and compute the keys that identify a turn and its conversation in every variant.

Keys hash only the user's messages, because the assistant's differ between variants. The `parse_*`
functions raise ValueError for an invalid value.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from groundboard.model.hashing import hash_text, hash_values
from groundboard.model.turns import parse_transcript
from groundboard.readers.files import limits, parse_text
from groundboard.readers.files.values import build_natural_sort_key
from groundboard.readers.suite.cells import parse_nested
from groundboard.readers.suite.chunks import ContextChunk, ParsedContext, join_chunks, parse_chunks
from groundboard.readers.suite.messages import (
    ParsedMessage,
    extract_reply,
    is_placeholder_context,
    join_text_parts,
    parse_messages,
    split_reasoning,
)

MAX_TURNS = 200
MAX_HISTORY_TURNS = 10
"""The number of previous turns in each turn's query. Without a limit, text and cost grow quadratically."""
MAX_HISTORY_RESULTS_LENGTH = 100_000
"""The character limit for previous turns' tool results in a turn's context."""

_FORMAT_HINT = (
    'write {"messages": [{"role": "user", "content": ...}, {"role": "assistant", "content": ...}]}.'
)


class TurnIdentity(NamedTuple):
    """The identity of a turn, derived from the user's messages up to it."""

    keys: tuple[int, ...]
    """A cumulative hash for each message. The first is that message's text id."""
    default_id: str
    """The row's id if the file gives none."""


class UserMessageHasher:
    """Hashes the user's messages incrementally, so that a long conversation is read only once."""

    def __init__(self, messages: Iterable[str] = ()) -> None:
        self._keys: list[int] = []
        self._text_hash = blake2b(digest_size=5)
        self._separator = b""
        for message in messages:
            self.add_message(message)

    def __len__(self) -> int:
        return len(self._keys)

    def add_message(self, message: str) -> None:
        normalized = " ".join(message.split())
        self._keys.append(hash_values(self._keys[-1], normalized) if self._keys else hash_text(message))
        if normalized:
            self._text_hash.update(self._separator + normalized.encode())
            self._separator = b" "

    def get_identity(self) -> TurnIdentity:
        return TurnIdentity(tuple(self._keys), f"q{self._text_hash.hexdigest()}")


def identify_transcript(query: str) -> TurnIdentity | None:
    """Return the identity of a "User: ... Assistant: ..." transcript, or None for a plain question."""
    messages = [turn.text for turn in parse_transcript(query) if turn.role == "user"]
    return UserMessageHasher(messages).get_identity() if messages else None


def infer_conversation_keys(turn_keys_by_id: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    """Return the conversation key of each row that is part of one, from its `TurnIdentity.keys`.

    A conversation ends at a turn that no other continues. A shared opening such as "Hi" does not merge
    conversations: its rows are assigned to them round-robin, in id order.
    """
    continued_keys = {key for keys in turn_keys_by_id.values() for key in keys[:-1]}
    sorted_ids = sorted(turn_keys_by_id, key=build_natural_sort_key)
    last_turns = dict.fromkeys(
        turn_keys_by_id[row_id]
        for row_id in sorted_ids
        if len(turn_keys_by_id[row_id]) > 1 and turn_keys_by_id[row_id][-1] not in continued_keys
    )
    conversations_by_key: dict[int, list[tuple[int, ...]]] = defaultdict(list)
    for keys in last_turns:
        for key in keys:
            conversations_by_key[key].append(keys)
    # The first unshared message identifies a conversation, so a variant that stops early has the same key.
    distinguishing_keys = {
        keys: next(key for key in keys if len(conversations_by_key[key]) == 1) for keys in last_turns
    }
    assigned_counts: dict[int, int] = defaultdict(int)
    conversation_key_by_id = {}
    for row_id in sorted_ids:
        if conversations := conversations_by_key.get(key := turn_keys_by_id[row_id][-1]):
            conversation_key_by_id[row_id] = hash_values(
                "conversation", distinguishing_keys[conversations[assigned_counts[key] % len(conversations)]]
            )
            assigned_counts[key] += 1
    return conversation_key_by_id


class ParsedQuery(NamedTuple):
    text: str
    identity: TurnIdentity | None
    tool_results: Sequence[ContextChunk] = ()
    """The tool results from earlier in the conversation."""


class ParsedResponse(NamedTuple):
    text: str | None
    excluded: dict[str, str] | None = None
    tool_results: Sequence[ContextChunk] = ()


class AnswerTurn(NamedTuple):
    """One answer within a conversation. Each is a case, so that scores are never averaged."""

    query: str
    context: str
    chunks: str
    response: str
    excluded: dict[str, str]
    identity: TurnIdentity
    has_placeholder: bool
    """Whether the turn's only context was a placeholder such as "N/A"."""


def parse_query(value: Any) -> ParsedQuery:
    """Parse a query cell: text, or the messages that an agent received."""
    if (messages := parse_messages(value)) is None:
        text = join_text_parts(value) or parse_text(value)
        return ParsedQuery(text, identify_transcript(text))
    text_messages = [
        message for message in messages if message.role in ("user", "assistant") and message.text
    ]
    user_hasher = UserMessageHasher(message.text for message in text_messages if message.role == "user")
    return ParsedQuery(
        _format_query(text_messages),
        user_hasher.get_identity() if user_hasher else None,
        _collect_tool_results(messages),
    )


def is_plain_response(text: str) -> bool:
    """Return whether the first character shows that `text` holds neither messages nor reasoning."""
    return text.lstrip()[:1].isalnum()


def parse_response(value: Any) -> ParsedResponse:
    """Parse a response cell: text, or the messages that an agent sent. None means a missing answer."""
    if value is None or (type(value) is str and is_plain_response(value)):
        return ParsedResponse(value, None, ())
    if (messages := parse_messages(value)) is None:
        text, reasoning = split_reasoning(join_text_parts(value) or parse_text(value))
        return ParsedResponse(text, {"reasoning": reasoning} if reasoning else None)
    # Some agents return the whole conversation.
    last_assistant_index = max(
        (index for index, message in enumerate(messages) if message.role == "assistant"), default=0
    )
    last_user_index = max(
        (index for index, message in enumerate(messages[:last_assistant_index]) if message.role == "user"),
        default=-1,
    )
    return ParsedResponse(*extract_reply(messages[last_user_index + 1 :]), _collect_tool_results(messages))


def parse_turns(value: Any) -> list[AnswerTurn]:
    conversation = parse_nested(value)
    if not conversation:
        return []
    if (messages := parse_messages(conversation)) is None:
        raise ValueError(_FORMAT_HINT)
    context_builder = _TurnContextBuilder(
        parse_chunks(conversation.get("context")) if isinstance(conversation, dict) else []
    )
    history = _MessageHistory()
    turns: list[AnswerTurn] = []
    for prompts, replies in _split_exchanges(messages):
        for message in prompts:
            history.add_message(message)
        if not replies:
            break
        reply = extract_reply(replies)
        context, has_placeholder = context_builder.build_context([*prompts, *replies])
        if history.user_hasher:  # Skip a greeting that precedes any user message.
            turns.append(
                AnswerTurn(
                    history.build_query(),
                    *context,
                    *reply,
                    history.user_hasher.get_identity(),
                    has_placeholder,
                )
            )
            if len(turns) > MAX_TURNS:
                raise ValueError(f"there are more assistant turns than the limit of {MAX_TURNS}. Split it.")
        history.add_message(replies[-1]._replace(role="assistant", text=reply.text))
    if not turns:
        raise ValueError(
            f"no assistant message follows a user's, so there is no answer. Add one: {_FORMAT_HINT}"
        )
    return turns


def _split_exchanges(
    messages: list[ParsedMessage],
) -> Iterator[tuple[list[ParsedMessage], list[ParsedMessage]]]:
    """Yield each exchange: the input messages, and all replies before the next user message."""
    prompts: list[ParsedMessage] = []
    replies: list[ParsedMessage] = []
    for message in messages:
        if replies and message.role == "user":
            yield prompts, replies
            prompts, replies = [], []
        if replies or message.role == "assistant":
            replies.append(message)
        else:
            prompts.append(message)
    yield prompts, replies


def _format_query(messages: Sequence[ParsedMessage]) -> str:
    """Return a single message's text, or the transcript of several, which `parse_transcript` reads."""
    if len(messages) == 1:
        return messages[0].text
    return "\n".join(f"{message.role.title()}: {message.text}" for message in messages)


def _collect_tool_results(messages: Sequence[ParsedMessage]) -> list[ContextChunk]:
    return [
        chunk
        for message in messages
        if not is_placeholder_context(message.tool_results)
        for chunk in message.tool_results
    ]


class _MessageHistory:
    """The most recent messages, which form the query of the next turn."""

    def __init__(self) -> None:
        self.user_hasher = UserMessageHasher()
        self._recent_messages: deque[ParsedMessage] = deque(maxlen=2 * MAX_HISTORY_TURNS + 1)

    def add_message(self, message: ParsedMessage) -> None:
        if message.role == "user":
            self.user_hasher.add_message(message.text)
        if message.role in ("user", "assistant"):
            self._recent_messages.append(message)

    def build_query(self) -> str:
        text = _format_query(self._recent_messages)
        if len(text) > limits.MAX_TEXT_LENGTH:
            raise ValueError(limits.TOO_LONG)
        return text


class _TurnContextBuilder:
    """Builds each turn's context. Tool results stay visible to the model, so later turns include them."""

    def __init__(self, shared_chunks: list[ContextChunk]) -> None:
        self._shared_chunks = shared_chunks
        self._previous_results: deque[list[ContextChunk]] = deque(maxlen=MAX_HISTORY_TURNS)
        self._cached_context: tuple[list[ContextChunk], ParsedContext] = ([], join_chunks([]))

    def build_context(self, messages: list[ParsedMessage]) -> tuple[ParsedContext, bool]:
        """Return the context of `messages`, and whether it consisted only of placeholders."""
        results = _collect_tool_results(messages)
        has_explicit_context = any(message.context for message in messages)
        turn_groups = [group for message in messages for group in (message.tool_results, message.context)]
        chunk_groups = [
            self._shared_chunks,
            *([] if has_explicit_context else self._get_recent_results(at_least_one=not results)),
            *turn_groups,
        ]
        chunks = [chunk for group in chunk_groups if not is_placeholder_context(group) for chunk in group]
        if results:
            self._previous_results.append(results)
        if chunks != self._cached_context[0]:  # Turns with equal contexts share one copy.
            self._cached_context = chunks, join_chunks(chunks)
        return self._cached_context[1], any(chunk_groups) and not chunks

    def _get_recent_results(self, *, at_least_one: bool) -> list[list[ContextChunk]]:
        recent_results: list[list[ContextChunk]] = []
        total_length = 0
        for results in reversed(self._previous_results):
            total_length += sum(len(chunk.text) for chunk in results)
            if total_length > MAX_HISTORY_RESULTS_LENGTH and (recent_results or not at_least_one):
                break
            recent_results.insert(0, results)
        return recent_results
