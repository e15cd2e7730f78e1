"""The sentence for each kind of finding, and the reason for each rule set's verdict.

The sentences have neither a capital nor a full stop, so that callers can join them.
"""

from collections.abc import Iterable
from functools import singledispatch

from fss.report.phrases import listed, show, show_binder, with_verb
from fss.verdict import findings
from fss.verdict.conclusions import AuditVerdict, PaperVerdict
from fss.verdict.findings import Finding
from observables.support.amounts import counted


@singledispatch
def describe(finding: Finding) -> str:
    """Return the sentence for a finding. Each kind of finding registers its own below."""
    raise NotImplementedError(f"{type(finding).__name__} has no sentence")


def describe_all(several: Iterable[Finding]) -> str:
    return "; ".join(map(describe, several))


def paper_reason(paper: PaperVerdict) -> str:
    """Say why the paper's rules could not run, or else which of their links fails first."""
    if paper.shortfalls:
        return describe_all(paper.shortfalls)
    for number, link in enumerate(paper.links, start=1):
        if not link.holds:
            return f"link {number} fails: {describe(link.finding)}"
    return "links 1 to 3 hold"


def audit_reason(audit: AuditVerdict) -> str:
    """Say what decided the audit. Faults of the experiment come before any test."""
    deciding = audit.shortfalls or [link.finding for link in audit.decisive_links]
    of_tests = describe_all(deciding) or "every test holds"
    if not audit.faults:
        return of_tests
    faults = describe_all(audit.faults)
    return faults if audit.transition == "inconclusive" else f"{faults}; in the rest, {of_tests}"


# Why a rule set cannot run.


@describe.register
def _too_few(finding: findings.TooFew) -> str:
    what, where = {
        "sizes": ("sizes", ""),
        "controls": ("control values", " at one size"),
        "seeds": ("seeds", " in one cell"),
    }[finding.what]
    return f"too few {what} ({finding.count}{where}; at least {finding.needed} are needed)"


@describe.register
def _too_few_independent(finding: findings.TooFewIndependent) -> str:
    what = "independent blocks" if finding.in_blocks else "seeds"
    return f"too few {what} ({finding.count} to a cell; the audit needs {finding.needed})"


@describe.register
def _only_yes_or_no(finding: findings.OnlyYesOrNo) -> str:
    return (
        "every value is 0 or 1, so the variance only repeats the mean; the question for such "
        "outcomes is whether their threshold narrows"
    )


# The paper's tests.


@describe.register
def _slope_trend(finding: findings.SlopeTrend) -> str:
    return f"the steepest slope changes by {show(finding.change)} per unit of size"


@describe.register
def _binder_crossings(finding: findings.BinderCrossings) -> str:
    return (
        f"{finding.on_dominant_branch} of {finding.pairs} pairs of sizes cross on the dominant "
        f"branch ({finding.in_all:.0f} crossings in all); their drift is {show(finding.drift)}"
    )


@describe.register
def _peak_fits(finding: findings.PeakFits) -> str:
    return f"γ/ν is {show(finding.gamma_over_nu)} and ΔAIC is {show(finding.delta_aic)}"


@describe.register
def _binder_minimum(finding: findings.BinderMinimum) -> str:
    shape = "bimodal" if finding.is_bimodal else "not bimodal"
    return f"the Binder minimum tends to {show_binder(finding.limit)}; seeds are {shape}"


# The audit's tests.


@describe.register
def _steepening(finding: findings.Steepening) -> str:
    if not finding.is_significant:
        trend = "does not steepen significantly with size"
    else:
        trend = "steepens with size" if finding.goes_on else "steepens at the smaller sizes only"
    return (
        f"the mean {trend} (its steepest slope grows as size to the power "
        f"{show(finding.exponent)}, and {show(finding.upper_exponent)} in the upper half)"
    )


@describe.register
def _flank_phases(finding: findings.FlankPhases) -> str:
    if not finding.has_ordered:
        return (
            "the relative spread of the samples does not fall significantly with size on either "
            "side of the variance's peak, as it would in an ordered phase"
        )
    if not finding.has_disordered:
        return "neither side of the variance's peak behaves as a disordered phase"
    if finding.coexist:
        return "at the variance's peak the samples form two phases, which size draws apart"
    return "the relative spread of the samples falls with size on one side of the peak only"


@describe.register
def _peak_overlap(finding: findings.PeakOverlap) -> str:
    if not finding.overlaps:
        return "the variance's peak moves with size by more than its own width"
    if finding.runs_away:
        return "the variance's peak moves with size faster than it narrows"
    return f"the variance's peak covers {finding.start:.4g} to {finding.end:.4g} at every size"


@describe.register
def _peak_place(finding: findings.PeakPlace) -> str:
    shape = "peaks" if finding.is_inside else "has no clear peak"
    return f"in the upper half of the sizes the variance {shape} inside the grid"


@describe.register
def _peak_growth(finding: findings.PeakGrowth) -> str:
    trend = "grows with size" if finding.grows else "does not keep growing significantly with size"
    return (
        f"{_peak(finding.times_volume)} {trend} (its power is {show(finding.exponent)}, and "
        f"{show(finding.upper_exponent)} in the upper half)"
    )


@describe.register
def _peak_model(finding: findings.PeakModel) -> str:
    peak = _peak(finding.times_volume)
    if finding.best == "saturating":
        return f"a curve that levels off fits {peak} better than a power of size does"
    if finding.best == "constant":
        return f"a constant fits {peak} as well as a power of size does"
    return f"a power of size fits {peak} well, against a constant and a curve that levels off"


def _peak(times_volume: bool) -> str:
    return "the variance's peak" + (" times the volume" if times_volume else "")


@describe.register
def _coexistence(finding: findings.Coexistence) -> str:
    deepens = "deepens" if finding.dip_deepens else "does not deepen"
    stay = "stay" if finding.modes_stay_apart else "do not stay"
    return (
        "a single group would show the largest sizes' dip with a chance of "
        f"{finding.dip_p_value:.2g}; the dip {deepens} with size; the two sides {stay} apart; the "
        f"span of the widest distribution scales as size to the power {show(finding.span_exponent)}"
    )


@describe.register
def _settled(finding: findings.Settled) -> str:
    return "the boundary did not move significantly in the second half of training"


@describe.register
def _threshold_moved(finding: findings.ThresholdMoved) -> str:
    return f"the threshold moved by {finding.share:.0%} in the second half of training"


@describe.register
def _midpoint_moved(finding: findings.MidpointMoved) -> str:
    return (
        f"the midpoint of {finding.column} has moved by {finding.change:+.2g} since a "
        f"{finding.since.name} of the steps"
    )


# Flags on the experiment's validity.


@describe.register
def _not_fitted(flag: findings.NotFitted) -> str:
    sizes = listed(f"{size:g}" for size in flag.sizes)
    where = (
        "the only condition" if flag.total == 1 else f"{flag.conditions} of {flag.total} conditions"
    )
    return (
        f"half or more of the networks never fitted their training set in {where} (at size "
        f"{sizes}), so {'that is' if flag.conditions == 1 else 'those are'} no evidence for or "
        "against a transition"
    )


@describe.register
def _unfitted_seeds(flag: findings.UnfittedSeeds) -> str:
    return f"the audit leaves out {counted(flag.count, 'seed')} that never fitted the training set"


@describe.register
def _same_outcome(flag: findings.SameOutcome) -> str:
    who = "every" if flag.all_generalise else "no"
    return f"{who} seed generalises, so whatever changes across this grid is not grokking"


@describe.register
def low_contrast(flag: findings.LowContrast, value: str = "the judged value") -> str:
    """Return this flag's sentence, with `value` as its name for the judged value."""
    return (
        f"{value} hardly changes where the networks generalise (seeds that do and seeds that do "
        f"not differ by {flag.contrast:.2f} of its standard deviation), so it says nothing about "
        "grokking"
    )


@describe.register
def _undersized_probe(flag: findings.UndersizedProbe) -> str:
    return (
        f"HTC is left out, because its probe had as few as {flag.examples} examples for a width of "
        f"{flag.width}, and the spectrum of so few shows mainly how many they are"
    )


@describe.register
def _shared_split(flag: findings.SharedSplit) -> str:
    return (
        "all seeds share one split of the data, whose luck can be large; the threshold's "
        "intervals allow for an assumed amount of it, and the others do not"
    )


@describe.register
def _censored_seeds(flag: findings.CensoredSeeds) -> str:
    return (
        f"{counted(flag.count, 'seed')} had not got there when training ended; each counts with "
        f"its {flag.max_steps:,.0f} steps, so means are lower bounds"
    )


@describe.register
def _censored_times(flag: findings.CensoredTimes) -> str:
    done = (
        "they are at least half of some cell, so each sample counts as yes if its time is finite "
        "and as no otherwise, and the times themselves are not judged"
        if flag.as_outcomes
        else "each counts as the longest finite time of its size, so means are lower bounds"
    )
    return (
        f"{flag.count:,} of the times are infinite, or censored, meaning “not by the end”; {done}"
    )


# Flags on training time.


@describe.register
def _boundary_moves(flag: findings.BoundaryMoves) -> str:
    return ", and ".join(map(describe, flag.moves))


@describe.register
def _tails_not_stationary(flag: findings.TailsNotStationary) -> str:
    return f"the column {flag.column} was still changing in {counted(flag.conditions, 'condition')}"


# Flags on the grid and its samples.


@describe.register
def _mean_through_zero(flag: findings.MeanThroughZero) -> str:
    return "the mean passes through zero, which alone makes the curves in the paper's test cross"


@describe.register
def _correlated_samples(flag: findings.CorrelatedSamples) -> str:
    return (
        f"consecutive samples are correlated, up to {flag.correlation_time:.1f} to one independent "
        "sample, so they were resampled in blocks"
    )


@describe.register
def _cells_left_out(flag: findings.CellsLeftOut) -> str:
    return (
        f"{with_verb(flag.count, 'cell', 'was', 'were')} left out for having under "
        f"{flag.seeds_needed} samples, or a size with under {flag.controls_needed} control values"
    )


@describe.register
def _thin_sizes(flag: findings.ThinSizes) -> str:
    sizes = listed(f"{size:g}" for size in flag.sizes)
    return f"the audit leaves out size {sizes}, which had too few samples to add to the others"


@describe.register
def _coarse_grid(flag: findings.CoarseGrid) -> str:
    return "at the largest size the mean jumps between neighbouring controls"


@describe.register
def _peak_at_edge(flag: findings.PeakAtEdge) -> str:
    return "the variance is still rising at the edge of the grid"


@describe.register
def _variance_falls(flag: findings.VarianceFalls) -> str:
    hint = (
        "; if the value is an average over the system, as a magnetisation is, it does so even at a "
        "transition, and --dimension is needed"
    )
    return "the variance's peak falls with size" + (hint if flag.may_need_dimension else "")


@describe.register
def _diverged_seeds(flag: findings.DivergedSeeds) -> str:
    verbs = "diverged or has no value, and was", "diverged or have no value, and were"
    return f"{with_verb(flag.count, 'seed', *verbs)} left out"


@describe.register
def _failed_starts(flag: findings.FailedStarts) -> str:
    rest = "its first stage, and was" if flag.count == 1 else "their first stage, and were"
    return (
        f"{counted(flag.count, 'seed')} did not generalise in {rest} left out; raise the steps or "
        "the fraction under [start] to keep such seeds"
    )


@describe.register
def _incomplete(flag: findings.Incomplete) -> str:
    return "some conditions are unfinished, so the verdict may change"


# What an exploratory exponent rests on, or why there is none.


@describe.register
def _no_collapse(finding: findings.NoCollapse) -> str:
    return finding.message


@describe.register
def _unreliable_collapse(finding: findings.UnreliableCollapse) -> str:
    return f"not reliable: {'; '.join(finding.doubts)}"


@describe.register
def _from_collapse(finding: findings.FromCollapse) -> str:
    return (
        f"from {finding.points_kept} of {finding.points} points, at sizes from "
        f"{finding.smallest_size:g}"
    )


@describe.register
def _no_crossing(finding: findings.NoCrossing) -> str:
    return "the Binder curves do not cross"


@describe.register
def _from_extreme_sizes(finding: findings.FromExtremeSizes) -> str:
    return (
        f"the extreme sizes; neighbouring ones give {finding.least:.2g} to {finding.greatest:.2g}"
    )


@describe.register
def _from_power_law(finding: findings.FromPowerLaw) -> str:
    return "from its power law in size"


@describe.register
def _hyperscaling(finding: findings.Hyperscaling) -> str:
    return f"equals {finding.dimension:g}, the power of size in χ, if hyperscaling holds"


@describe.register
def _correction_fit(finding: findings.CorrectionFit) -> str:
    if finding.is_determined:
        return "fitted to the susceptibility peak"
    least, greatest = finding.searched
    return f"these sizes cannot determine it: its interval reaches {least:g} or {greatest:g}"


@describe.register
def _too_narrow_for_correction(finding: findings.TooNarrowForCorrection) -> str:
    return (
        f"{finding.sizes} sizes spanning a factor of {finding.span:.2g} cannot determine it: four "
        "parameters need 6 sizes over a decade"
    )
