"""What an audit found, as an object, as text, as a web page and as JSON."""

from imbalance_plugin.audit.report.report import Report, Verdict

__all__ = ["Report", "Verdict"]
