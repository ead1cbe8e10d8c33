"""`guarded`: the plain line in C, unless held-out layouts clearly call for more.

A further input or a bend is taken only if it predicts held-out layouts clearly better than the
simpler model. A bend or a fall holds among the samples. Beyond them it gives way to the slopes of
the best line that never falls.
"""

import numpy as np

from pagelab.models.candidates import Candidate, Search
from pagelab.models.curve import Bend, Curve
from pagelab.models.evidence import EXACT, is_better, is_clearly_better
from pagelab.models.formula import Family, Formula, linear
from pagelab.models.samples import Samples


def _fit(samples: Samples) -> Formula:
    names = samples.causes()
    target, whole = (samples.points[name].to_numpy() for name in ("target", samples.response))
    if not names:
        return Formula(intercept=target.mean())
    raw = np.column_stack([samples.points[name].to_numpy(float) for name in names])
    low, widths, unit = raw.min(axis=0), np.ptp(raw, axis=0), whole.mean()
    scaled = (raw - low) / widths
    far_reaching = tuple(at for at, name in enumerate(names) if at == 0 or samples.spans(name))
    search = Search(names, scaled, target / unit, unit / whole, far_reaching)
    best = _choose(search)

    straight, curved = list(best.straight), list(best.curved)
    used = [names[at] for at in straight]
    slopes = unit * best.line[1:] / widths[straight]
    intercept = unit * best.line[0] - slopes @ low[straight]
    if best.kernel_weights is None and (slopes >= 0).all() and search.reaches_far(best.straight):
        return linear(intercept, **dict(zip(used, slopes, strict=True)))

    bend = None
    if best.kernel_weights is not None:
        bend = Bend(
            kernel=best.kernel,
            ranges={names[at]: (low[at], low[at] + widths[at]) for at in curved},
            centres=scaled[np.ix_(search.centres, curved)].tolist(),
            weights=(unit * best.kernel_weights).tolist(),
        )
    far_slopes = unit * search.far_slopes(best.straight) / widths[straight]
    curve = Curve.among(samples.points, dict(zip(used, slopes - far_slopes, strict=True)), bend)
    far = linear(
        intercept, **{it: slope for it, slope in zip(used, far_slopes, strict=True) if slope}
    )
    return far + Formula(intercept=0.0, curves=[curve])


def _choose(search: Search) -> Candidate:
    best = _start(search)
    # Rounded, so that of two rivals that say the same, the earlier and simpler comes first.
    for rival in sorted(search.rivals(), key=lambda it: (it.steps, round(it.score, 3))):
        steps = rival.steps - best.steps
        if steps and is_clearly_better(rival.errors, best.errors, steps):
            best = rival
    return best


def _start(search: Search) -> Candidate:
    """A weak rise is kept: it is the best estimate, and dropping it whenever noise hides it costs
    more than it saves. A weak fall is far likelier noise than a gain from more misses."""
    line, flat = search.plain((0,)), search.plain(())
    return line if line.line[1] > EXACT or is_better(line.errors, flat.errors) else flat


FAMILY = Family("guarded", _fit, least_layouts=3)
