"""The built-in checks, offered through the same hook as any plugin's."""

from imbalance_plugin.audit.checks.class_imbalance import ClassImbalance
from imbalance_plugin.audit.checks.conflicting_labels import ConflictingLabels
from imbalance_plugin.audit.checks.covariate_shift import CovariateShift
from imbalance_plugin.audit.checks.duplicate_rows import DuplicateRows
from imbalance_plugin.audit.checks.empty import Empty
from imbalance_plugin.audit.checks.identifier_leak import IdentifierLeak
from imbalance_plugin.audit.checks.label_dependent_missingness import LabelDependentMissingness
from imbalance_plugin.audit.checks.label_drift import LabelDrift
from imbalance_plugin.audit.checks.label_variants import LabelVariants
from imbalance_plugin.audit.checks.minority_overlap import MinorityOverlap
from imbalance_plugin.audit.checks.missing_class import MissingClass
from imbalance_plugin.audit.checks.null_labels import NullLabels
from imbalance_plugin.audit.checks.numbers_as_text import NumbersAsText
from imbalance_plugin.audit.checks.partial_leak import PartialLeak
from imbalance_plugin.audit.checks.placeholder_values import PlaceholderValues
from imbalance_plugin.audit.checks.prevalence_mismatch import PrevalenceMismatch
from imbalance_plugin.audit.checks.schema_mismatch import SchemaMismatch
from imbalance_plugin.audit.checks.segment_coverage import SegmentCoverage
from imbalance_plugin.audit.checks.segment_label_rate import SegmentLabelRate
from imbalance_plugin.audit.checks.single_class import SingleClass
from imbalance_plugin.audit.checks.sorted_by_label import SortedByLabel
from imbalance_plugin.audit.checks.split_contamination import SplitContamination
from imbalance_plugin.audit.checks.target_not_categorical import TargetNotCategorical
from imbalance_plugin.audit.checks.target_proxy import TargetProxy
from imbalance_plugin.audit.checks.too_few_minority import TooFewMinority
from imbalance_plugin.audit.checks.unexpected_class import UnexpectedClass
from imbalance_plugin.plugins.hookspecs import Factories, hookimpl


@hookimpl
def imbalance_checks() -> Factories:
    # Findings of equal severity are reported in this order.
    return {
        "empty": Empty,
        "schema_mismatch": SchemaMismatch,
        "single_class": SingleClass,
        "target_not_categorical": TargetNotCategorical,
        "missing_class": MissingClass,
        "unexpected_class": UnexpectedClass,
        "null_labels": NullLabels,
        "label_variants": LabelVariants,
        "split_contamination": SplitContamination,
        "identifier_leak": IdentifierLeak,
        "target_proxy": TargetProxy,
        "partial_leak": PartialLeak,
        "prevalence_mismatch": PrevalenceMismatch,
        "segment_coverage": SegmentCoverage,
        "covariate_shift": CovariateShift,
        "label_drift": LabelDrift,
        "label_dependent_missingness": LabelDependentMissingness,
        "duplicate_rows": DuplicateRows,
        "conflicting_labels": ConflictingLabels,
        "sorted_by_label": SortedByLabel,
        "placeholder_values": PlaceholderValues,
        "numbers_as_text": NumbersAsText,
        "class_imbalance": ClassImbalance,
        "too_few_minority": TooFewMinority,
        "segment_label_rate": SegmentLabelRate,
        "minority_overlap": MinorityOverlap,
    }
