"""What is posted: an alarm as JSON, or as a Slack message."""

from typing import Any

from lockgroove.core.alarms import messages
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.durations import format_time
from lockgroove.wire.reports import alarm_json

_SECTION_LIMIT = 3000  # Slack's, for the text of one section


def json_body(alarm: Alarm) -> dict[str, Any]:
    return {
        "type": f"lockgroove.alarm.{alarm.kind}",
        "timestamp": format_time(alarm.last_time),
        "data": alarm_json(alarm),
    }


def slack_body(alarm: Alarm) -> dict[str, Any]:
    """Producers choose types and field names, so none of it may act as markup or a mention."""
    headline = f"[{alarm.deployment}] {alarm.summary}"
    return {
        "text": _escaped(headline),
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [
            {
                "type": "section",
                "text": {"type": "plain_text", "text": _escaped(text), "emoji": False},
            }
            for text in (headline, *messages.details(alarm))
        ],
    }


def _escaped(text: str) -> str:
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return escaped[:_SECTION_LIMIT]
