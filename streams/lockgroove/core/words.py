"""The enums whose values appear in topics and headers, at their public import path."""

from lockgroove.core.model.enums import AlarmKind, Reason, Ruling, Severity, Via, Waiver

__all__ = ["AlarmKind", "Reason", "Ruling", "Severity", "Via", "Waiver"]
