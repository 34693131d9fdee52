"""Colors of buckets and verdicts. The Okabe-Ito palette is safe for color-blind readers."""

from groundboard.decision.evidence import VerdictKind
from groundboard.model.buckets import Bucket
from groundboard.views.document import Style

BUCKET_COLORS = {
    Bucket.UNGROUNDED: "#D55E00",
    Bucket.NON_ANSWER: "#EDC233",
    Bucket.PARTIAL: "#8CC8EE",
    Bucket.GROUNDED: "#0072B2",
    Bucket.CORRECT_REFUSAL: "#009E73",
    Bucket.AMBIGUOUS: "#CC79A7",
    Bucket.UNSCORED: "#9AA3AD",
}
NEUTRAL_COLOR = "#7C8794"
ACCENT_COLOR = "#2F86C4"

VERDICT_TONES: dict[VerdictKind, Style] = {
    VerdictKind.FIX: "good",
    VerdictKind.HOLDS: "good",
    VerdictKind.TRADE: "caution",
    VerdictKind.REGRESSION: "bad",
    VerdictKind.INCONCLUSIVE: "plain",
    VerdictKind.NOT_COMPARABLE: "plain",
}
VERDICT_SYMBOLS = {
    VerdictKind.FIX: "✓",
    VerdictKind.HOLDS: "=",
    VerdictKind.TRADE: "⇄",
    VerdictKind.REGRESSION: "✕",
    VerdictKind.INCONCLUSIVE: "?",
    VerdictKind.NOT_COMPARABLE: "≠",
}
