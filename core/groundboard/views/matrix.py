"""The transition matrix: row counts by baseline bucket and candidate bucket."""

from collections.abc import Callable, Mapping

from markupsafe import Markup

from groundboard.decision.row_selection import get_move_direction
from groundboard.model.buckets import Bucket
from groundboard.views.html import templates

type MatrixCell = tuple[Bucket, Bucket]
_ALWAYS_VISIBLE_BUCKETS = (Bucket.UNGROUNDED, Bucket.NON_ANSWER, Bucket.PARTIAL, Bucket.GROUNDED)


def render_matrix(
    counts: Mapping[MatrixCell, int],
    build_url: Callable[[MatrixCell], str | None],
    selected_cell: MatrixCell | None = None,
) -> Markup:
    present = {bucket for cell in counts for bucket in cell}
    return templates.render(
        "matrix.html",
        buckets=[bucket for bucket in Bucket if bucket in present or bucket in _ALWAYS_VISIBLE_BUCKETS],
        cells={cell: (count, get_move_direction(*cell), build_url(cell)) for cell, count in counts.items()},
        selected_cell=selected_cell,
    )
