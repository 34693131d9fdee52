"""Build calls from pending rows, ordered for prompt caching, and read their texts in chunks."""

from collections.abc import Iterator, Sequence

import numpy as np
import orjson
import pandas as pd
from numpy.typing import NDArray

from groundboard.model.input_hashes import compute_conversation_indexes, get_input_fields
from groundboard.model.metrics import CONVERSATION, Metric
from groundboard.model.turns import parse_turns
from groundboard.scorers.base import ScoringCall
from groundboard.store.answers import read_texts
from groundboard.store.database import Store

# A case's variants share a long prompt prefix, which the service caches for a few minutes. Concurrent calls
# would all miss that cache, so calls are ordered by block of cases, then by variant.
CASES_PER_BLOCK = 100
CALLS_PER_CHUNK = 4096
CHARACTERS_PER_CHUNK = 32_000_000
_TURNS_COLUMN = "turns"


def build_metric_calls(store: Store, pending: Sequence[tuple[Metric, pd.DataFrame]]) -> Iterator[ScoringCall]:
    metrics, frames = zip(*pending, strict=True)
    fields = list(map(get_input_fields, metrics))
    columns = [
        [_TURNS_COLUMN] if metric.level == CONVERSATION else get_input_fields(metric) for metric in metrics
    ]
    for chunk in _split_into_chunks(frames):
        chunk_rows: list[tuple[int, list[int]]] = [(0, [])] * len(chunk)
        for index, frame in enumerate(frames):
            offsets = np.flatnonzero(chunk[:, 0] == index)
            rows = frame.iloc[chunk[offsets, 1]][["input_hash", *columns[index]]].to_numpy().tolist()
            if metrics[index].level == CONVERSATION:
                rows = [[input_hash, *turns] for input_hash, turns in rows]
            for offset, row in zip(offsets.tolist(), rows, strict=True):
                chunk_rows[offset] = index, row
        texts = read_texts(store, {text_id for _, (_, *ids) in chunk_rows for text_id in ids})
        for index, (input_hash, *ids) in chunk_rows:
            metric, field_count = metrics[index], len(fields[index])
            input_texts = [texts[text_id] for text_id in ids]
            if metric.level == CONVERSATION:
                turns = [
                    _build_inputs(metric, input_texts[start : start + field_count])
                    for start in range(0, len(input_texts), field_count)
                ]
                yield ScoringCall(metric, {CONVERSATION: _format_transcript(turns)}, input_hash)
            else:
                yield ScoringCall(metric, _build_inputs(metric, input_texts), input_hash)


def add_conversation_columns(rows: pd.DataFrame, answers: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """Add to `rows`, which are aligned with `answers`, the text ids and size of each whole conversation."""
    conversation_indexes, fields = compute_conversation_indexes(answers), list(get_input_fields(metric))
    ids = answers[fields].to_numpy()[np.argsort(conversation_indexes, kind="stable")]
    turns = pd.Series(
        np.split(ids.ravel(), np.bincount(conversation_indexes).cumsum()[:-1] * len(fields)), dtype=object
    )
    # The last query holds the earlier questions and answers.
    sizes = answers[[f"{field}_size" for field in fields]].groupby(conversation_indexes)
    size = sizes.sum().drop(columns="query_size").sum(axis=1) + sizes["query_size"].max()
    return rows.assign(
        **{
            _TURNS_COLUMN: turns.to_numpy()[conversation_indexes],
            "size": size.to_numpy()[conversation_indexes],
        }
    )


def _build_inputs(metric: Metric, texts: Sequence[str]) -> dict[str, str]:
    inputs: dict[str, str] = dict(zip(get_input_fields(metric), texts, strict=True))
    for field, fallback in metric.fallbacks:
        inputs[field] = inputs[field] or fallback
    return inputs


def _format_transcript(turns: Sequence[dict[str, str]]) -> str:
    """Return the variant's conversation as JSON. A turn with no row is taken from a later query."""
    messages: list[dict[str, str]] = []
    histories = [(parse_turns(turn.pop("query")), turn) for turn in turns]
    for history, turn in sorted(histories, key=lambda entry: len(entry[0])):
        # A query repeats only the latest turns, so in a long conversation its question alone is new.
        for speaker, text in history[len(messages) :] or history[-1:]:
            messages.append({"role": speaker.lower() or "user", "content": text})
        messages.append({"role": "assistant", "content": turn.pop("response"), **turn})
    return orjson.dumps(messages).decode()


def _split_into_chunks(frames: Sequence[pd.DataFrame]) -> list[NDArray[np.int32]]:
    """Return each call's (frame index, row index) in send order, in chunks that are read together."""

    def concatenate_column(name: str) -> NDArray[np.int32]:
        return np.concatenate([frame[name].to_numpy() for frame in frames])

    counts = list(map(len, frames))
    frame_indexes = np.repeat(np.arange(len(frames), dtype=np.int32), counts)
    rows = np.concatenate([np.arange(count, dtype=np.int32) for count in counts])
    order = np.lexsort(
        (
            concatenate_column("position"),
            concatenate_column("variant_index"),
            frame_indexes,
            concatenate_column("position") // CASES_PER_BLOCK,
        )
    )
    # A minimum weight per call also limits a chunk to `CALLS_PER_CHUNK` calls.
    weights = np.maximum(concatenate_column("size"), CHARACTERS_PER_CHUNK // CALLS_PER_CHUNK)[order]
    boundaries = np.flatnonzero(np.diff(weights.cumsum(dtype=np.int64) // CHARACTERS_PER_CHUNK)) + 1
    return np.split(np.column_stack([frame_indexes[order], rows[order]]), boundaries)
