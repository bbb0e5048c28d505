"""The built-in checks, offered through the same hook as any plugin's."""

from imbalance_plugin.audit.checks.bad_rows import TooManyBadRows
from imbalance_plugin.audit.checks.covariate_shift import CovariateShift
from imbalance_plugin.audit.checks.deliveries import (
    BrokenKey,
    FutureRows,
    StaleRows,
    UnusualRowCount,
)
from imbalance_plugin.audit.checks.duplicates import ConflictingLabels, DuplicateRows
from imbalance_plugin.audit.checks.labels import (
    ClassImbalance,
    Empty,
    LabelVariants,
    MissingClass,
    NullLabels,
    PlaceholderLabels,
    SingleClass,
    TargetNotCategorical,
    TooFewMinority,
    UnexpectedClass,
)
from imbalance_plugin.audit.checks.leaks import IdentifierLeak, TargetProxy
from imbalance_plugin.audit.checks.level_variants import LevelVariants
from imbalance_plugin.audit.checks.minority_overlap import MinorityOverlap
from imbalance_plugin.audit.checks.missing_values import (
    LabelDependentMissingness,
    NumbersAsText,
    PlaceholderValues,
)
from imbalance_plugin.audit.checks.partial_leak import PartialLeak
from imbalance_plugin.audit.checks.population import (
    PrevalenceMismatch,
    SchemaMismatch,
    SegmentCoverage,
)
from imbalance_plugin.audit.checks.rates import LabelDrift, SegmentLabelRate
from imbalance_plugin.audit.checks.related_rows import RelatedRows
from imbalance_plugin.audit.checks.relations import ClassShift, DependenceShift
from imbalance_plugin.audit.checks.repeated_header import RepeatedHeader
from imbalance_plugin.audit.checks.resampled_rows import ResampledRows
from imbalance_plugin.audit.checks.rules import BrokenRule
from imbalance_plugin.audit.checks.slices import ClassSlice, SelectiveLabels
from imbalance_plugin.audit.checks.slow_drift import SlowDrift
from imbalance_plugin.audit.checks.sorted_by_label import SortedByLabel
from imbalance_plugin.audit.checks.split_contamination import SplitContamination
from imbalance_plugin.plugin_api.hookspecs import Factories, hookimpl


@hookimpl
def imbalance_checks() -> Factories:
    # Findings of equal severity are reported in this order.
    return {
        "empty": Empty,
        "too_many_bad_rows": TooManyBadRows,
        "schema_mismatch": SchemaMismatch,
        "stale_rows": StaleRows,
        "future_rows": FutureRows,
        "row_count": UnusualRowCount,
        "broken_key": BrokenKey,
        "broken_rule": BrokenRule,
        "repeated_header": RepeatedHeader,
        "single_class": SingleClass,
        "target_not_categorical": TargetNotCategorical,
        "missing_class": MissingClass,
        "unexpected_class": UnexpectedClass,
        "selective_labels": SelectiveLabels,
        "null_labels": NullLabels,
        "label_variants": LabelVariants,
        "placeholder_labels": PlaceholderLabels,
        "split_contamination": SplitContamination,
        "resampled_rows": ResampledRows,
        "related_rows": RelatedRows,
        "identifier_leak": IdentifierLeak,
        "target_proxy": TargetProxy,
        "partial_leak": PartialLeak,
        "prevalence_mismatch": PrevalenceMismatch,
        "segment_coverage": SegmentCoverage,
        "covariate_shift": CovariateShift,
        "dependence_shift": DependenceShift,
        "class_shift": ClassShift,
        "slow_drift": SlowDrift,
        "label_drift": LabelDrift,
        "label_dependent_missingness": LabelDependentMissingness,
        "duplicate_rows": DuplicateRows,
        "conflicting_labels": ConflictingLabels,
        "sorted_by_label": SortedByLabel,
        "placeholder_values": PlaceholderValues,
        "numbers_as_text": NumbersAsText,
        "level_variants": LevelVariants,
        "class_imbalance": ClassImbalance,
        "too_few_minority": TooFewMinority,
        "segment_label_rate": SegmentLabelRate,
        "class_slice": ClassSlice,
        "minority_overlap": MinorityOverlap,
    }
