"""Parses the metric, the inputs and the expected reply format from a chat request."""

import re
from dataclasses import dataclass

import orjson

# By metric: a phrase of its rubric, the text before its first input, and each input's label.
_PROMPT_LAYOUTS = {
    "groundedness": (
        "**Groundedness**",
        "# Data",
        {"context": "CONTEXT: ", "query": "QUERY: ", "response": "RESPONSE: "},
    ),
    "completeness": (
        "**Completeness**",
        "# Data",
        {"response": "Response: ", "ground_truth": "Ground Truth: "},
    ),
    "coherence": ("**Coherence**", "# Data", {"query": "QUERY: ", "response": "RESPONSE: "}),
    "fluency": ("**Fluency**", "# Data", {"response": "RESPONSE: "}),
    "retrieval": ("**Retrieval**", "# Data", {"query": "QUERY: ", "context": "CONTEXT: "}),
    "relevance": (
        "ROLE\n====",
        "INPUT\n=====",
        {"query": "CONVERSATION_HISTORY: ", "response": "RESPONSE: "},
    ),
    "similarity": (
        "Equivalence",
        "stars: 5\n",
        {"query": "question: ", "ground_truth": "correct answer:", "response": "predicted answer: "},
    ),
}
_INPUT_TERMINATORS = {
    "relevance": ("\n\nCONVERSATION_HISTORY is",),
    "similarity": ("\n\nYour output must", "\nstars:"),
}
_REFUSAL = re.compile(r"\b(don't|do not) (know|have)|\b(cannot|can't) (answer|help|find)")
_SENTENCE = re.compile(r"[^\W\d][^.!?\n]+[.!?]?")
_MARKER = re.compile(r"\[(\w+)=(\d)\]")


@dataclass(frozen=True, slots=True)
class JudgeCall:
    """A parsed judge request. Its repr, with the field names, seeds the random faults and flips."""

    metric: str = "unknown"
    format: str = "json"
    """json, explanation (the older JSON), tags, digit, declines or claims."""
    deployment: str = ""
    query: str = ""
    context: str = ""
    response: str = ""
    ground_truth: str = ""
    chunks: tuple[str, ...] = ()
    rubric: str = ""
    """The text of a custom rubric. `metric` is then "rubric"."""
    conversation: tuple[tuple[str, str], ...] = ()
    """Each message's role and content. `response` then joins all of the assistant's messages."""

    def extract_claims(self):
        """Return a claim per sentence of the response, quoting the most similar sentence of the chunks."""
        sources = [
            (chunk_number, sentence)
            for chunk_number, text in enumerate(self.chunks, 1)
            for sentence in _SENTENCE.findall(text)
        ]
        claims = []
        for claim in _SENTENCE.findall(_MARKER.sub("", self.response)):
            chunk, quote = max(
                sources, key=lambda source: _compute_overlap(claim, source[1]), default=(None, "")
            )
            if _compute_overlap(claim, quote) < 0.4:
                claims.append({"claim": claim, "verdict": "unsupported", "chunk": None, "quote": ""})
            else:
                numbers_match = set(re.findall(r"\d+", claim)) <= set(re.findall(r"\d+", quote))
                verdict = "supported" if numbers_match else "contradicted"
                claims.append({"claim": claim, "verdict": verdict, "chunk": chunk, "quote": quote})
        return claims

    def compute_default_score(self):
        marker_scores = dict(_MARKER.findall(self.response or self.context))
        if self.metric in marker_scores:
            return int(marker_scores[self.metric])
        if self.metric == "declines":
            return int(bool(_REFUSAL.search(self.response)))
        if self.metric == "groundedness":
            if _REFUSAL.search(self.response):
                return 3
            overlap = _compute_overlap(self.response, self.context)
            return 5 if overlap >= 0.8 else 4 if overlap >= 0.6 else 2 if overlap >= 0.2 else 1
        text, reference = {
            "completeness": (self.ground_truth, self.response),
            "similarity": (self.ground_truth, self.response),
            "relevance": (self.query, self.response),
            "retrieval": (self.query, self.context),
        }.get(self.metric, ("", ""))
        return 1 + round(4 * _compute_overlap(text, reference)) if text else 4


def parse_judge_call(body, deployment):
    prompt = body["messages"][-1]["content"]
    instructions = str(body["messages"][0]["content"])
    if instructions.startswith("You rate "):
        texts = orjson.loads(prompt)
        rubric = instructions.partition("# Rubric\n")[2].rpartition("\n\n# Reply")[0]
        if messages := tuple(
            (message["role"], message["content"]) for message in texts.pop("conversation", ())
        ):
            texts["response"] = " ".join(content for role, content in messages if role == "assistant")
        return JudgeCall("rubric", "json", deployment, rubric=rubric, conversation=messages, **texts)
    if '{"claims"' in instructions:
        texts = orjson.loads(prompt)
        chunks = tuple(chunk["text"] for chunk in texts.pop("chunks"))
        return JudgeCall("claims", "claims", deployment, chunks=chunks, **texts)
    if '"declines"' in instructions:
        return JudgeCall("declines", "declines", deployment, **orjson.loads(prompt))
    if not isinstance(prompt, str):
        prompt = "\n".join(part.get("text", "") for part in prompt)
    metric = next((name for name, layout in _PROMPT_LAYOUTS.items() if layout[0] in prompt[:60]), "unknown")
    if metric == "unknown":
        return JudgeCall(deployment=deployment)
    # Without JSON mode, the newer rubrics still ask for JSON.
    expects_json = body.get("response_format", {}).get("type", "text") != "text" or (
        "JSON" in prompt and "<S2>" not in prompt and ("status" in prompt or metric == "relevance")
    )
    if not expects_json:
        reply_format = "digit" if metric == "similarity" else "tags"
    else:
        reply_format = "explanation" if metric == "relevance" and "Status: Skipped" not in prompt else "json"
    return JudgeCall(metric, reply_format, deployment, **_parse_inputs(metric, prompt))


def _parse_inputs(metric, prompt):
    _, prefix, labels = _PROMPT_LAYOUTS[metric]
    (first_name, first_label), *other_labels = labels.items()
    # Similarity's examples look just like its inputs, which come last.
    split = prompt.rpartition if metric == "similarity" else prompt.partition
    data = split(f"{prefix}\n{first_label}")[2]
    terminator = next(
        (text for text in _INPUT_TERMINATORS.get(metric, ("\n\n\n# Tasks",)) if text in data), None
    )
    data = data.rpartition(terminator)[0] if terminator else data
    inputs = {}
    for name, label in reversed(other_labels):
        if f"\n{label}" in data:
            data, _, inputs[name] = data.rpartition(f"\n{label}")
    return {first_name: data, **inputs}


def _compute_overlap(text, reference):
    """Return the proportion of `text`'s numbers and words of 4 or more letters that `reference` has."""
    words = set(re.findall(r"\w{4,}|\d+", _MARKER.sub("", text).lower()))
    reference = reference.lower()
    return sum(word in reference for word in words) / len(words) if words else 1.0
