"""A sequence of commands that simulates a team's use. format2.tar.xz was built from these steps and more."""

from dataclasses import dataclass, field
from pathlib import Path

from groundboard import Groundboard
from tests.golden import inputs
from tests.golden.harness import GATEWAY_PREFIX, JUDGE_URL, run_json_command, set_environment
from tests.support.fake_judge.server import Request

EVERY_METRIC = [
    *("groundedness", "completeness", "relevance", "coherence", "fluency", "similarity", "retrieval"),
    *("f1", "rouge", "bleu", "gleu", "meteor", "document_retrieval", "numbers", "citations"),
    *("groundedness_pro", "content_safety"),
    *("tone", "verbosity", "brief", "fast"),
]
# By step name, the commands that must make no call when they are repeated on the resulting store.
PAID_COMMANDS = {
    "conversations": "score chats --metrics groundedness,conversation_coherence,memory",
    "ask": "ask assistants --samples 2",
    "score --sample": "score support baseline v2 sampled --metrics groundedness,completeness,relevance"
    " --sample 8",
    "recheck": "recheck baseline cite --suite support --noise-sample 3",
    "explain": "explain baseline c01 --suite support",
    "judges": "judges judge small-judge --suite support",
}
PENDING_BATCH_COMMAND = "score batched pending --batch --no-wait --batch-deployment judge-batch"
COMMIT = "0123456789abcdef0123456789abcdef01234567"


@dataclass
class Scenario:
    """Runs the steps in the working directory, and records each one's JSON output and HTTP requests."""

    services: object
    foundry: object
    results: dict[str, dict] = field(default_factory=dict)
    requests: dict[str, list[Request]] = field(default_factory=dict)

    def run_step(self, name, command=None, *arguments, exit_codes=(0,)):
        self.services.reset()
        command = command or PAID_COMMANDS[name]
        self.results[name] = run_json_command(command, *arguments, exit_codes=exit_codes)
        self.requests[name] = list(self.services.requests)

    def run_steps(self):
        inputs.write_inputs()
        self._score_with_every_scorer()
        self._ask_assistants()
        self.run_step("import", "import results.jsonl --variant old --sdk-version 1.8.0")
        self.run_step("provenance", "provenance old --suite imported --deployment gpt-4o --mode query")
        self._compare_variants()

    def _score_with_every_scorer(self):
        self.run_step("offline judge", "score edge --judge offline")
        with set_environment(GROUNDBOARD_JUDGE="offline"):
            self.run_step("strict offline judge", "score edge --screen strict")
        gateway_options = f"--endpoint {JUDGE_URL}{GATEWAY_PREFIX} --deployment reasoner --reasoning"
        self.run_step("reasoning judge behind a gateway", f"score edge {gateway_options}")
        self.run_step("openai judge", "score edge --judge openai --deployment local-model")
        self.services.reset()
        score_every_metric(self.foundry)
        self.requests["every metric"] = list(self.services.requests)
        self.run_step("conversations")

        self.services.hold = True
        self.run_step("score --batch", PENDING_BATCH_COMMAND, exit_codes=(3,))
        self.run_step("batches", "batches")

    def _ask_assistants(self):
        self.run_step("ask --dry-run", "ask assistants --dry-run")
        self.run_step("ask")
        settle_command = "settle assistants app system-prompt --max-samples 1"
        self.run_step("settle --dry-run", f"{settle_command} --dry-run")
        self.run_step("settle", settle_command, exit_codes=(0, 1, 3))

    def _compare_variants(self):
        with set_environment(GITHUB_SHA=COMMIT, GITHUB_REF_NAME="main"):
            self.run_step("score with failures", "score support v2 broken --allow-missing", exit_codes=(3,))
        Path("support/broken_responses.jsonl").unlink()
        inputs.write_support_answers("v2", [5, 5, 5, 5, 2, 5, 5, 2, inputs.REFUSAL, 5])
        self.run_step("score --sample")
        self.run_step("variant rename", "variant rename v2 cite")
        self.run_step("variant describe", "variant describe cite", "Cites its sources")
        self.run_step("variant baseline", "variant baseline baseline")
        self.run_step("variant archive", "variant archive broken")
        self.run_step("recheck")
        self.run_step("explain")
        self.run_step("labels import", "labels import labels.csv --variant baseline")


def score_every_metric(foundry):
    """Score through the Python API, which accepts the fake credential that Foundry's metrics need."""
    with set_environment(AZURE_AI_PROJECT=foundry.endpoint):
        progress = Groundboard(credential=foundry.credential).score("metrics", metrics=EVERY_METRIC)
    assert progress.complete
