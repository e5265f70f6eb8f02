"""The measurements, in plain words."""

from typing import NamedTuple

import numpy as np

from bptt.insight.flow import Flow
from bptt.insight.truncation import KEPT, Truncation
from bptt.insight.units import Units

FELT = 0.01  # The least share of a gradient that still teaches much.
NOTHING = 1e-7  # Added to a float32 of size 1, this is lost in rounding.
SOON = 32  # Any gradient fades in the end. It has vanished if it is nothing within this many steps.
SWOLLEN = 10.0


class Verdict(NamedTuple):
    kind: str  # "healthy", "vanishing" or "exploding"
    horizon: int  # The furthest that 1% of a loss's gradient travels.
    reason: str
    findings: list[str]

    def __str__(self) -> str:
        return "\n".join([f"{self.kind.capitalize()}: {self.reason}", *self.findings])


def judge(
    flow: Flow, truncation: Truncation, truncate: int | None, units: list[Units], both_ways: bool
) -> Verdict:
    felt = np.flatnonzero(flow.reach >= FELT)
    horizon, way = int(felt.max(initial=0)), "away" if both_ways else "back"
    kind, reason = _diagnosis(flow, way)
    findings = [_about_truncation(truncation, truncate), _about_units(units)]
    if kind != "exploding":
        findings.insert(0, _about_horizon(horizon, len(flow.reach) - 1, way))
    return Verdict(kind, horizon, reason, findings)


def _diagnosis(flow: Flow, way: str) -> tuple[str, str]:
    reach, peak = flow.reach, int(flow.reach.argmax())
    calm = "Clip the gradient, lower the rate, or start from smaller recurrent weights."
    if not (np.isfinite(reach).all() and np.isfinite(flow.arriving).all()):
        return "exploding", f"the states or their gradients grow until they overflow. {calm}"
    if reach[peak] > SWOLLEN:
        growth = f"{steps(peak)} {way} it is {reach[peak]:.3g} times as large"
        return "exploding", f"the gradient grows as it travels: {growth}. {calm}"

    remedy = "That is harmless only if nothing further off matters. If it does, use a gated cell "
    remedy += "whose gates start open to the past, or shorten the sequences."
    far = min(SOON, len(reach) - 1)
    factor = reach[far] ** (1 / far)  # Short sequences are judged by the same rate of fading.
    fading = f"each step keeps about {factor:.0%} of the gradient"
    if factor < NOTHING ** (1 / SOON) and reach[far] < FELT**2:
        return "vanishing", f"{fading}, so it is gone within a few steps. {remedy}"
    stretch = max(norms.max() for norms in flow.jacobians.values())
    if stretch < 1 and reach[: 2 * SOON].min() < FELT:
        cause = "no direction is spared: every Jacobian's norm is below 1"
        return "vanishing", f"{fading}, and {cause}. {remedy}"
    if (starved := float(np.mean(flow.arriving < NOTHING))) > 0.5:
        return "vanishing", (
            f"{percent(starved)} of the steps are so far from any loss that under a ten-millionth "
            f"of the gradient reaches them. {remedy}"
        )
    return "healthy", "the gradient neither swells nor dies out within a few steps."


def _about_horizon(horizon: int, measured: int, way: str) -> str:
    if not horizon:
        return f"It learns from no other step: under 1% of the gradient gets even 1 step {way}."
    if horizon == measured:
        return (
            f"It learns from at least {steps(horizon)} {way}: over 1% of the gradient gets as far "
            "as these sequences can show."
        )
    return f"It learns from about {steps(horizon)} {way}: under 1% of the gradient gets further."


def _about_truncation(truncation: Truncation, truncate: int | None) -> str:
    lost, shortest, longest = truncation
    if truncation.overflows:
        return "The full gradient overflows, so no truncation can be compared with it."
    words = ""
    if truncate and truncate >= longest:
        words = f"Truncating at {steps(truncate)} loses nothing, as no sequence here is longer. "
    elif truncate:
        words = f"Truncating at {steps(truncate)} loses {percent(lost[truncate])} of the gradient. "
    words += f"The shortest truncation that keeps 95% is {steps(shortest)}"
    if shortest == longest:
        return f"{words}: the whole of these sequences."
    if 2 * shortest > longest:
        return f"{words}, most of the {longest:,} measured."
    if any(length > shortest and share > 1 - KEPT for length, share in lost.items()):
        return f"{words}, though some longer ones cut at worse places and keep less."
    return f"{words}."


def _about_units(layers: list[Units]) -> str:
    count, dead = sum(u.size for u in layers), sum(len(u.dead) for u in layers)
    stuck = sum(len({i for s in u.saturation.values() for i in s.stuck}) for u in layers)
    return f"Dead units: {dead:,} of {count:,}. Nearly always saturated: {stuck:,}."


def steps(count: int) -> str:
    return f"{count:,} step{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:,.0%}"
