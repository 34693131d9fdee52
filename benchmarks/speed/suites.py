"""Generates suites of any size, with texts of realistic lengths sampled from the demo's sentences."""

import random
import re
from pathlib import Path

import orjson

from groundboard.model.installation import get_bundled_path

CATEGORY_COUNT = 12
REFUSAL = "I'm sorry, but the documents I have do not cover that (ticket {})."


def write_suite(
    directory: Path,
    case_count: int,
    variant_count: int = 1,
    *,
    first_variant: int = 0,
    seed: int = 0,
    sample_count: int = 1,
) -> Path:
    """Write a suite with contexts of about 500 to 4,000 characters, and few duplicate answers."""
    demo_cases = [
        orjson.loads(line) for line in (get_bundled_path("data") / "cases.jsonl").read_bytes().splitlines()
    ]
    queries = [case["query"] for case in demo_cases]
    passages = " ".join(chunk.replace("\n", ". ") for case in demo_cases for chunk in case["context"])
    sentences = sorted({sentence for sentence in re.split(r"(?<=\.) ", passages) if len(sentence) > 30})
    rng = random.Random(seed)
    contexts = [rng.sample(sentences, rng.randint(7, 55)) for _ in range(case_count)]
    directory.mkdir(parents=True, exist_ok=True)
    _write_jsonl(
        directory / "cases.jsonl",
        (
            {
                "id": f"case-{number}",
                "category": f"topic-{number % CATEGORY_COUNT}",
                "query": f"{rng.choice(queries)} (ticket {number})",
                "context": " ".join(context),
                "ground_truth": " ".join(context[:2]),
            }
            for number, context in enumerate(contexts)
        ),
    )
    for variant in range(first_variant, first_variant + variant_count):
        rng = random.Random(f"{seed} {variant}")

        def build_answer(number, context, rng=rng, variant=variant):
            if rng.random() < 0.02 + variant / 100:
                return REFUSAL.format(number)
            invented = rng.sample(sentences, 2) if rng.random() < 0.2 - variant / 100 else []
            return " ".join([*context[: rng.randint(1, 2)], *rng.sample(context, 2), *invented])

        sample_fields = [{"sample": index + 1} for index in range(sample_count)] if sample_count > 1 else [{}]
        rows = (
            {"id": f"case-{number}", "response": build_answer(number, context)} | fields
            for number, context in enumerate(contexts)
            for fields in sample_fields
        )
        _write_jsonl(directory / f"v{variant}_responses.jsonl", rows)
    return directory


def _write_jsonl(path, rows):
    with path.open("wb") as file:
        file.writelines(orjson.dumps(row) + b"\n" for row in rows)
