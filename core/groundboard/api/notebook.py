"""Results that a notebook displays as HTML. `decision` cannot import `views`, so these subclasses do.

The templates are imported on display, because Jinja is slow to load.
"""

from dataclasses import replace
from typing import Self, override

from groundboard.decision.comparison import Comparison
from groundboard.decision.gate import Gate
from groundboard.workflows.report import summarize_comparison, summarize_gate
from groundboard.workflows.settle import SettleResult


class NotebookComparison(Comparison):
    def _repr_html_(self) -> str:
        from groundboard.views.comparison import build_comparison_view
        from groundboard.views.html import render_fragment

        return render_fragment(build_comparison_view(summarize_comparison(self)))


class NotebookGate(Gate):
    @classmethod
    @override
    def copy_from(cls, gate: Gate) -> Self:
        return replace(super().copy_from(gate), comparison=NotebookComparison.copy_from(gate.comparison))

    def _repr_html_(self) -> str:
        from groundboard.views.comparison import build_gate_view
        from groundboard.views.html import render_fragment

        return render_fragment(build_gate_view(summarize_gate(self)))


class NotebookSettleResult(NotebookGate, SettleResult):
    """The result of `settle`, which is displayed as its last gate."""
