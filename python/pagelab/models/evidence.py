"""Whether one model's errors on held-out layouts are lower than another's by more than chance."""

import numpy as np

from pagelab.models.curve import Floats

#: Odds of about 3 to 1 and of 20 to 1, as twice their logarithm: "positive" and "strong" in Kass
#: and Raftery's "Bayes Factors".
_POSITIVE, STRONG = 2.0, 6.0
#: Many layouts make any gain certain, so the root mean square error must also fall to this share.
_MARGIN = 0.8
#: So many layouts may favour a model by accident, as outliers or from far away.
_FLUKES = 2
#: The fewest parameters that a rival of the line has. They use up as many layouts.
_PARAMETERS = 3
#: Relative errors below this are rounding.
EXACT = 1e-9


def is_better(errors: Floats, than: Floats) -> bool:
    """One layout may decide this: often all-2M alone shows that there is a slope."""
    return len(errors) * _gain(errors, than) > _POSITIVE


def is_clearly_better(errors: Floats, than: Floats, steps: int) -> bool:
    """Each of the `steps` by which a model is more complex needs strong evidence of its own, also
    without the layouts that favour it most."""
    if len(errors) <= _FLUKES + 1 or np.abs(errors).max() >= np.abs(than).max():
        return False
    rest = np.argsort(than**2 - errors**2)[:-_FLUKES]
    gain = min(_gain(errors, than), _gain(errors[rest], than[rest]))
    # With none to spare, only a fit that is all but exact is believed.
    spare = max(len(rest) - _PARAMETERS, 0.5)
    return bool(gain > -2 * np.log(_MARGIN) and gain * spare > STRONG * steps)


def _gain(errors: Floats, than: Floats) -> float:
    """Twice the logarithm of the odds that each layout gives, if errors are normal."""
    return float(np.log((np.mean(than**2) + EXACT**2) / (np.mean(errors**2) + EXACT**2)))
