"""What finish reasons mean.

One table serves every format, in any letter case, because gateways pass one provider's reasons
through in another provider's format.
"""

from typing import Literal

from .merge import expect

Meaning = Literal["none", "stop", "sequence", "length", "refusal", "paused", "failure", "other"]

_REASONS: dict[Meaning, str] = {
    # Some servers spell out that there is no reason yet.
    "none": "null none",
    "stop": "stop end_turn completed complete eos eos_token",
    "sequence": "stop_sequence",
    "length": """
        length max_tokens max_output_tokens model_length model_context_window_exceeded
        budget_exceeded incomplete
    """,
    "refusal": """
        refusal content_filter content_filtered guardrail_intervened sensitive safety recitation
        language blocklist prohibited_content spii model_armor jailbreak
        image_safety image_prohibited_content image_recitation
    """,
    "paused": "pause_turn compaction server_timeout continuation requires_continuation",
    "failure": """
        error failed cancelled canceled abort aborted network_error insufficient_system_resource
        server_error timeout schema_enforcement_failed
        malformed_function_call malformed_response malformed_model_output malformed_tool_use
        unexpected_tool_call too_many_tool_calls missing_thought_signature
    """,
}
_MEANINGS = {reason: meaning for meaning, names in _REASONS.items() for reason in names.split()}


def meaning_of(reason: str) -> Meaning:
    reason = reason.lower()
    return "none" if reason.endswith("_unspecified") else _MEANINGS.get(reason, "other")


def reason_in(value: object) -> str:
    """Return the finish reason in a field's value, or nothing if it has none."""
    return "" if not value or meaning_of(reason := expect(value, str)) == "none" else reason
