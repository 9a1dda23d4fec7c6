"""Tables, figures and the page, drawn from results files alone. No torch."""

from tracenorm.report.page import write_report
from tracenorm.report.pictures import draw_examples, draw_transfer

__all__ = ["draw_examples", "draw_transfer", "write_report"]
