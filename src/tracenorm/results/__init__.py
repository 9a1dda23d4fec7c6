"""A results folder on disk: the table, each row's per-image outcomes, and what is derived from them. No torch."""

from tracenorm.results.curves import Curve, PairedTest, accuracy_curve, paired_test
from tracenorm.results.folder import merge_results, read_results, read_transfer, write_results
from tracenorm.results.outcomes import Examples, Outcomes, load_examples, load_outcomes, save_outcomes
from tracenorm.results.rows import FORMAT, ClassRow, Row, TransferRow
from tracenorm.results.statistics import balanced, interval, per_class, summarise
from tracenorm.results.worst import WORST_CASE, WorstCase, worst_cases

__all__ = [
    "FORMAT",
    "WORST_CASE",
    "ClassRow",
    "Curve",
    "Examples",
    "Outcomes",
    "PairedTest",
    "Row",
    "TransferRow",
    "WorstCase",
    "accuracy_curve",
    "balanced",
    "interval",
    "load_examples",
    "load_outcomes",
    "merge_results",
    "paired_test",
    "per_class",
    "read_results",
    "read_transfer",
    "save_outcomes",
    "summarise",
    "worst_cases",
    "write_results",
]
