"""Notes on cases and decisions on comparisons, each with its author."""

from dataclasses import dataclass
from typing import Self

from groundboard.decision.comparison import Comparison
from groundboard.decision.scored_variant import ScoredVariant
from groundboard.labels.labeling import validate_note
from groundboard.model.comment import Comment
from groundboard.model.errors import InputError
from groundboard.model.hashing import hash_values
from groundboard.model.variant_ref import VariantRef
from groundboard.store.comments import (
    CommentKind,
    add_comment,
    count_comment_changes,
    read_comments,
    withdraw_comment,
)
from groundboard.store.database import Store
from groundboard.workflows.compare import load_comparison
from groundboard.workflows.labeling import load_adjudication
from groundboard.workflows.selection import Selection
from groundboard.workflows.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class CommentThread:
    """The notes on one case, or the decisions on one comparison. A new comment never replaces another."""

    store: Store
    kind: CommentKind
    key: int
    suite: str
    variant: str
    case_id: str = ""
    about: str
    """What a new comment refers to: an answer's revision and sample, or a comparison's verdict."""

    @classmethod
    def from_row(cls, workspace: Workspace, variant: ScoredVariant, row: int) -> Self:
        """Return the thread of the case in `row`. A new note records this answer's revision and sample."""
        revision, case_id = variant.revision, variant.get_case_id(row)
        sample = f", sample {variant.answers['sample'].iat[row]}" if variant.is_sampled else ""
        return cls(
            store=workspace.store,
            kind="comment",
            key=_hash_case(revision.suite, case_id),
            suite=revision.suite,
            variant=revision.variant,
            case_id=case_id,
            about=f"{VariantRef.parse(revision.name).with_revision(revision.number)}{sample}",
        )

    @classmethod
    def from_comparison(cls, workspace: Workspace, comparison: Comparison) -> Self:
        """Return the decisions on these two revisions. They do not carry over to a later revision."""
        content_hashes = comparison.baseline.revision.content_hash, comparison.candidate.revision.content_hash
        return cls(
            store=workspace.store,
            kind="decision",
            key=hash_values(comparison.suite.name, *content_hashes),
            suite=comparison.suite.name,
            variant=comparison.candidate.revision.variant,
            about=f"“{comparison.verdict.label}”",
        )

    @property
    def comments(self) -> list[Comment]:
        """The comments, oldest first."""
        return read_comments(self.store, self.kind, self.key)

    def add_comment(self, text: str, *, author: str) -> Comment:
        """Add a comment and return it, or return the identical one that `author` has already written."""
        if not (text := validate_note(text)):
            raise InputError("The text is empty, so there is nothing to save.")
        with self.store.transaction():
            for comment in reversed(self.comments):
                if (comment.about, comment.text, comment.author) == (self.about, text, author):
                    return comment
            return add_comment(
                self.store,
                self.kind,
                self.key,
                text=text,
                author=author,
                about=self.about,
                suite=self.suite,
                variant=self.variant,
                case_id=self.case_id,
            )

    def withdraw_comment(self, comment_id: int, *, author: str) -> None:
        """Hide a comment that `author` wrote. Its row stays in the store."""
        with self.store.transaction():
            comment = next((comment for comment in self.comments if comment.id == comment_id), None)
            if comment is None:
                return
            if comment.author != author:
                raise InputError(f"Only {comment.author} can withdraw this. Add your own below it.")
            withdraw_comment(self.store, comment_id)


def load_case_notes(workspace: Workspace, suite: str, case_id: str) -> list[Comment]:
    """Return the notes on a case, oldest first."""
    return read_comments(workspace.store, "comment", _hash_case(suite, case_id))


def load_comment_version(workspace: Workspace) -> int:
    """Return a number that changes whenever a note or a decision is added or withdrawn."""
    return count_comment_changes(workspace.store)


def _hash_case(suite: str, case_id: str) -> int:
    return hash_values(suite, case_id)


def add_note(workspace: Workspace, variant: str, case: str, text: str, author: str | None = None) -> Comment:
    """Add a note to `case`, which is an id or `id#sample`."""
    selection = Selection.from_names(workspace, [variant])
    (scored_variant,) = selection.variants
    row = load_adjudication(selection, scored_variant).find_row(case)
    return CommentThread.from_row(workspace, scored_variant, row).add_comment(
        text, author=author or workspace.author
    )


def add_decision(
    workspace: Workspace, baseline: str, candidate: str, text: str, author: str | None = None
) -> Comment:
    thread = CommentThread.from_comparison(
        workspace,
        load_comparison(Selection.from_names(workspace, [baseline, candidate]), baseline, candidate),
    )
    return thread.add_comment(text, author=author or workspace.author)
