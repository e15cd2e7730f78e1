"""How many random examples the property tests try. CI sets GROKFSS_THOROUGH=1 for more."""

import os


def examples(quick, thorough):
    return thorough if os.environ.get("GROKFSS_THOROUGH") else quick
