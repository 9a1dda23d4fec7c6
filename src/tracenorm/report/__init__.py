"""Tables, figures and the page, drawn from results files alone. No torch."""

from tracenorm.report.page import as_html, write_report
from tracenorm.report.pictures import draw_examples, draw_transfer
from tracenorm.report.terminal import as_text

__all__ = ["as_html", "as_text", "draw_examples", "draw_transfer", "write_report"]
