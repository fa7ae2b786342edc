"""What finish reasons mean.

One table serves every format, in any letter case, because gateways pass one provider's reasons
through in another provider's format.
"""

from typing import Literal

Meaning = Literal["stop", "failure", "other"]

_REASONS: dict[Meaning, str] = {
    "stop": "stop end_turn completed complete eos eos_token",
    "failure": """
        error failed cancelled canceled abort aborted network_error insufficient_system_resource
        server_error timeout
        malformed_function_call malformed_response malformed_model_output malformed_tool_use
        unexpected_tool_call too_many_tool_calls missing_thought_signature
    """,
}
_MEANINGS = {reason: meaning for meaning, names in _REASONS.items() for reason in names.split()}


def meaning_of(reason: str) -> Meaning:
    return _MEANINGS.get(reason.lower(), "other")
