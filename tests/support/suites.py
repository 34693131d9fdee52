"""Writers of test suites. The fake judge reads its score from a marker in each answer."""

import json
from pathlib import Path

REFUSAL = "I don't know."


def write_suite(directory, cases=None, **variants):
    """Write `cases` (dicts; None keeps the file) and each variant's answers, and return `directory`.

    An answer is its text, a dict of fields, or None for no row. Its id defaults to that of the case at
    the same index. A list of answers is the case's samples, numbered from 1, in which None is a failed
    call.
    """
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    if cases is not None:
        _write_jsonl(directory / "cases.jsonl", cases)
    lines = (directory / "cases.jsonl").read_text(encoding="utf-8").splitlines()
    ids = [json.loads(line)["id"] for line in lines]
    for name, answers in variants.items():
        rows = [
            {"id": ids[index]} | row
            for index, answer in enumerate(answers)
            if answer is not None
            for row in _build_rows(answer)
        ]
        _write_jsonl(directory / f"{name}_responses.jsonl", rows)
    return directory


def _build_rows(answer):
    if isinstance(answer, list):
        return [{"sample": number} | _build_rows(sample)[0] for number, sample in enumerate(answer, 1)]
    if answer is None:
        return [{"response": None, "error": "HTTP 500"}]
    return [answer if isinstance(answer, dict) else {"response": answer}]


def build_cases(count, *, references=True, **fields):
    """Return the cases c000, c001 and so on, in two categories. `fields` are added to each."""
    return [
        {
            "id": f"c{number:03}",
            "query": f"How long is the warranty on model {number}?",
            "context": f"Model {number} has a warranty of {number + 6} months.",
            "category": ("billing", "returns")[number % 2],
        }
        | ({"ground_truth": f"The warranty lasts {number + 6} months."} if references else {})
        | fields
        for number in range(count)
    ]


def build_answer(number, groundedness=5, *, text=None, **scores):
    """Return an answer to case `number` with markers for these scores. Completeness defaults to 5."""
    metric_scores = {"groundedness": groundedness, "completeness": 5} | scores
    markers = " ".join(f"[{metric}={score}]" for metric, score in metric_scores.items())
    return f"{text or f'Model {number} is covered for {number + 6} months.'} {markers}"


def write_scripted_suite(directory, *, references=True, **variants):
    """Write a suite with one case per entry of the variants' lists, and return `directory`.

    An entry is a groundedness score, a dict of arguments for `build_answer`, the answer's exact text,
    or None. Equal entries at the same index produce the same answer, which the variants then share. A
    list of entries is the case's samples, as in `[2, 5, 5]`.

        write_scripted_suite("suite", before=[2] * 20 + [5] * 180, after=[5] * 200)
    """
    cases = build_cases(max(map(len, variants.values())), references=references)
    return write_suite(
        directory, cases, **{name: build_scripted_answers(entries) for name, entries in variants.items()}
    )


def build_scripted_answers(entries):
    """Return the answers for one variant's `entries`. See `write_scripted_suite`."""
    return [_build_scripted_answer(number, entry) for number, entry in enumerate(entries)]


def _build_scripted_answer(number, entry):
    if isinstance(entry, list):
        return [_build_scripted_answer(number, sample) for sample in entry]
    if isinstance(entry, int):
        return build_answer(number, entry)
    return build_answer(number, **entry) if isinstance(entry, dict) else entry


def _write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
