"""Build cases from rows, each with its id, its category and, in a flat file, its answer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from groundboard.model.hashing import hash_text, hash_values
from groundboard.readers.files import ErrorCollector, FileRecord, is_blank, normalize_keyword, parse_text
from groundboard.readers.files.errors import quote_value
from groundboard.readers.files.values import build_natural_sort_key
from groundboard.readers.suite.cells import dump_canonical_json, is_truthy_cell
from groundboard.readers.suite.conversation import infer_conversation_keys
from groundboard.readers.suite.model import Answer
from groundboard.readers.suite.rows import ParsedRow, QueryIdGenerator

UNANSWERABLE = "unanswerable"
RETIRED = "retired"


class CaseTable:
    """The cases of one file, in file order."""

    def __init__(self, errors: ErrorCollector, *, is_flat: bool = False) -> None:
        """In a flat file, each row is a case and its answer, so its extra columns belong to both."""
        self._is_flat = is_flat
        self.answers: list[Answer] = []
        self.index_by_id: dict[str, int] = {}
        """The index in `answers` of each case's first answer."""
        self.sort_order: list[int] | None = None
        """The original index of each answer, if `finalize` sorted them by sample."""
        self.judged_documents: dict[str, Any] = {}
        self.models: set[str] = set()
        self.has_ids = False
        self.retirement_reasons: dict[str, str] = {}
        """The reason for retirement, by case id. Retired cases stay in `answers`, to match their rows."""
        self._errors = errors
        self._line_numbers: dict[tuple[str, str], int] = {}
        self._id_generators_by_sample: dict[str, QueryIdGenerator] = defaultdict(QueryIdGenerator)
        self._locations_without_id: list[str] = []
        self._locations_without_text: list[str] = []
        self._turn_keys_by_id: dict[str, tuple[int, ...]] = {}

    def add_row(self, record: FileRecord, row: ParsedRow) -> None:
        """Add one case or, for a conversation, one case per assistant turn."""
        if not (row.get("query") or row.get("context") or row.get("response") or row.get("conversation")):
            self._locations_without_text.append(record.location)
        if row.get("id"):
            self.has_ids = True
        else:
            self._locations_without_id.append(record.location)
        self.models.add(row.get("model", ""))
        for case in _split_turns(row) if row.get("conversation") else (row,):
            answer = self._build_answer(case)
            first_index = self.index_by_id.setdefault(answer.id, len(self.answers))
            if line := self._line_numbers.get((answer.id, answer.sample)):
                self._errors.add_error(
                    format_duplicate_id_error(answer.id, answer.sample, record, line), record.location, "id"
                )
            elif first_index != len(self.answers):
                self._validate_same_case(record, answer, self.answers[first_index])
            self.answers.append(answer)
            self._line_numbers[answer.id, answer.sample] = record.line
            if is_truthy_cell(reason := row.get("extra", {}).get(RETIRED)):
                self._retire_case(record, answer.id, reason)

    def get_line_number(self, case_id: str) -> int:
        """Return the `line` of the case's record in a cases file."""
        return self._line_numbers[case_id, ""]

    def _retire_case(self, record: FileRecord, case_id: str, reason: object) -> None:
        # A boolean could instead describe the product that the case asks about, so a reason is required.
        if isinstance(reason, str) and normalize_keyword(reason) not in ("true", "yes", "y", "x", "1", "1.0"):
            self.retirement_reasons[case_id] = reason.strip()
        else:
            hint = "Write why the case is retired or, if the column means something else, rename it."
            self._errors.add_error(f"{quote_value(reason)} is not a reason. {hint}", record.location, RETIRED)

    def exclude_retired(self, answers: list[Answer]) -> list[Answer]:
        """Return the `answers` whose case is not retired."""
        if len(self.retirement_reasons) == len(self.index_by_id):
            self._errors.raise_error("every case is retired. Add a case, or clear the column `retired`.")
        return (
            [answer for answer in answers if answer.id not in self.retirement_reasons]
            if self.retirement_reasons
            else answers
        )

    def _validate_same_case(self, record: FileRecord, answer: Answer, first_sample: Answer) -> None:
        """Report a sample whose case fields differ from those of `first_sample`.

        Ids that restart in each sample, or are misaligned, would pool answers to different questions.
        """
        for field in ("asked" if answer.asked else "query", "ground_truth", "category", "answerable"):
            value, first_value = getattr(answer, field), getattr(first_sample, field)
            if value != first_value and normalize_keyword(str(value)) != normalize_keyword(str(first_value)):
                first_line = self._line_numbers[first_sample.id, first_sample.sample]
                self._errors.add_error(
                    f"this differs from {record.unit} {first_line}, another sample "
                    f"of the case {quote_value(answer.id)}. Make them the same, "
                    "or give each case its own id.",
                    record.location,
                    field.replace("asked", "query"),
                )
                return

    def finalize(self, category_spellings: dict[str, str]) -> None:
        """Validate the file as a whole, and give each category its most common spelling.

        `category_spellings` holds the preferred spellings, and is shared by the files of a suite.
        """
        for location in self._locations_without_id if self.has_ids else ():
            self._errors.add_error("the id is empty, though other rows have one. Fill it in.", location, "id")
        # If no row has text, the columns have other names, and a later error suggests --map.
        for location in (
            self._locations_without_text if len(self._locations_without_text) < len(self.answers) else ()
        ):
            self._errors.add_error(
                "this row has no query, context or response. Fill it in, or remove it.", location
            )
        if not self.answers:
            self._errors.add_error("it has no rows. Check that this is the right file.")
        self._errors.raise_if_any()
        self._join_conversations()
        if len(self.index_by_id) < len(self.answers):
            self._group_samples()
        category_counts = Counter(answer.category for answer in self.answers)
        replacements = {}
        for category, _ in category_counts.most_common():
            if (
                preferred := category_spellings.setdefault(normalize_keyword(category), category)
            ) != category:
                replacements[category] = preferred
        for index, answer in enumerate(self.answers if replacements else ()):
            if answer.category in replacements:
                self.answers[index] = answer._replace(category=replacements[answer.category])

    def _group_samples(self) -> None:
        self.sort_order = argsort_by_sample(
            [self.index_by_id[answer.id] for answer in self.answers], self.answers
        )
        self.answers = [self.answers[index] for index in self.sort_order]
        self.index_by_id = {answer.id: index for index, answer in reversed(list(enumerate(self.answers)))}
        unify_sample_conversations(self.answers)

    def _join_conversations(self) -> None:
        """Infer the conversation of rows without a conversation id. A first turn is a plain question."""
        first_turn_keys = {keys[0] for keys in self._turn_keys_by_id.values() if len(keys) > 1}
        if not first_turn_keys:
            return
        turn_keys_by_id = {}
        for answer in self.answers:
            keys = self._turn_keys_by_id.get(answer.id) or (hash_text(answer.query),)
            if not answer.conversation and keys[0] in first_turn_keys:
                turn_keys_by_id[answer.id] = keys
        for case_id, key in infer_conversation_keys(turn_keys_by_id).items():
            index = self.index_by_id[case_id]
            self.answers[index] = self.answers[index]._replace(conversation=key)

    def _build_answer(self, row: ParsedRow) -> Answer:
        query, context, ground_truth = (
            row.get("query", ""),
            row.get("context", ""),
            row.get("ground_truth", ""),
        )
        identity, sample = row.get("identity"), row.get("sample", "")
        id_generator = self._id_generators_by_sample[sample]
        case_id = row.get("id") or (
            id_generator.make_unique(identity.default_id)
            if identity
            else id_generator.generate_id(query or context or ground_truth)
        )
        turn_key = 0
        if identity and (len(identity.keys) > 1 or identity.keys[0] != hash_text(query)):
            turn_key = identity.keys[-1]
        conversation = compute_conversation_key(row)
        if identity and turn_key and not conversation:
            self._turn_keys_by_id[case_id] = identity.keys
        category, answerability = row.get("category", ""), row.get("answerability", "")
        answerable = row.get("answerable")
        if answerable is None:
            answerable = UNANSWERABLE not in (normalize_keyword(category), normalize_keyword(answerability))
        if judged_documents := row.get("retrieval_ground_truth"):
            self.judged_documents[case_id] = judged_documents
        documents_json = serialize_documents(judged_documents, row.get("retrieved_documents"))
        extra_fields = row.get("extra")
        for field in ("answerability", "conversation_id"):
            if row.get(field):
                extra_fields = {**(extra_fields or {}), field: row[field]}
        extra = serialize_extra_columns(extra_fields) if extra_fields else ""
        details = serialize_extra_columns(
            {**(row.get("extra") or {} if self._is_flat else {}), **(row.get("excluded") or {})}
        )
        texts = (case_id, query, context, row.get("response"), ground_truth, category)
        return Answer(
            *texts,
            answerable,
            documents_json,
            extra,
            turn_key,
            conversation,
            row.get("chunks", ""),
            details,
            sample,
        )


def compute_conversation_key(row: ParsedRow) -> int:
    """Return the key of the conversation that `row` names or contains, or 0 if there is none."""
    if name := row.get("conversation_id"):
        return hash_values("conversation", name)
    if len(turns := row.get("conversation", ())) > 1:
        return hash_values("conversation", row.get("row_id") or turns[-1].identity.keys[-1])
    return 0


def format_duplicate_id_error(case_id: str, sample: str, record: FileRecord, first_line: int) -> str:
    duplicate_text = f"is also on {record.unit} {first_line}"
    if sample:
        return (
            f"sample {quote_value(sample)} of the id {quote_value(case_id)} {duplicate_text}. "
            "Give each answer its own number."
        )
    return (
        f"the id {quote_value(case_id)} {duplicate_text}. Give each row its own. "
        "Several answers to one case need a column `sample` that numbers them."
    )


def serialize_documents(judged: Any, retrieved: Any) -> str:
    if not judged or retrieved is None:
        return ""
    return dump_canonical_json({"retrieval_ground_truth": judged, "retrieved_documents": retrieved})


def serialize_extra_columns(fields: dict[str, Any]) -> str:
    """Return `fields` as JSON. Scalars become strings, so that CSV and JSON files give the same result."""
    nonblank = {
        name: value if isinstance(value, list | dict) else parse_text(value).strip()
        for name, value in fields.items()
        if not is_blank(value)
    }
    return dump_canonical_json(nonblank) if nonblank else ""


def _split_turns(row: ParsedRow) -> Iterator[ParsedRow]:
    turns = row["conversation"]
    for number, turn in enumerate(turns, 1):
        yield {
            **row,
            **turn._asdict(),
            "row_id": row.get("id"),
            "id": row.get("id") and f"{row['id']}-t{number}",
            "context": turn.context or row.get("context", ""),
            "chunks": turn.chunks if turn.context else row.get("chunks", ""),
            # A conversation's single reference applies to its last answer.
            "ground_truth": row.get("ground_truth", "") if number == len(turns) else "",
        }


def argsort_by_sample(case_indexes: Sequence[int], answers: Sequence[Answer]) -> list[int]:
    """Return the indexes of `answers`, sorted by `case_indexes` and then by sample."""
    get_sort_key = cache(build_natural_sort_key)
    keys = [
        (case_index, get_sort_key(answer.sample), answer.sample)
        for case_index, answer in zip(case_indexes, answers, strict=True)
    ]
    return sorted(range(len(keys)), key=keys.__getitem__)


def unify_sample_conversations(answers: list[Answer]) -> None:
    """Give all samples of a case one conversation key, though each may have its own conversation id."""
    key_by_id = {answer.id: answer.conversation for answer in reversed(answers) if answer.conversation}
    for index, answer in enumerate(answers if key_by_id else ()):
        if (key := key_by_id.get(answer.id, 0)) != answer.conversation:
            answers[index] = answer._replace(conversation=key)
