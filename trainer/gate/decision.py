"""The rule that turns a gain and the probes' results into a decision."""

from collections.abc import Sequence

from .evidence import Evidence, Gain, ProbeResult


def decide(
    gain: Gain, probes: Sequence[ProbeResult], alpha: float, harm_alpha: float | None = None, greedy: Gain | None = None
) -> Evidence:
    """Acceptance needs every test to pass, so each may spend a whole share. No probes at all is a missing result."""
    p_loss = min(gain.p_loss, greedy.p_loss if greedy else 1)
    harmful = p_loss <= (harm_alpha or alpha) or any(probe.status == "failed" for probe in probes)
    cleared = bool(probes) and all(probe.clears for probe in probes)
    if harmful:
        decision = "rejected"
    elif cleared and gain.p_gain <= alpha and (greedy is None or greedy.rose):
        decision = "accepted"
    else:
        decision = "inconclusive"
    return Evidence(
        decision=decision,
        harmful=harmful,
        gain=gain,
        probes=list(probes),
        alpha=alpha,
        harm_alpha=harm_alpha,
        greedy=greedy,
    )
