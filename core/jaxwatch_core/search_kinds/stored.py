"""The union of all searches' specs and that of their reports, as the store writes and reads them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny

from jaxwatch_core.advice.probe_results import BoundsReport, FindBounds
from jaxwatch_core.fix.spec import FindFix, FixReport
from jaxwatch_core.scan.findings import ScanReport, ScanSpec
from jaxwatch_core.search.report import SearchReport
from jaxwatch_core.search.spec import FindCulprit, FindSlowdown

AnySpec = FindCulprit | FindSlowdown | FindBounds | ScanSpec | FindFix


def _read_untagged_spec(stored: Any) -> Any:
    """Reads a spec from before schema 0006, which has no `kind`, and has the empty fields of the other kinds."""
    if not isinstance(stored, dict) or "kind" in stored:
        return stored
    if stored.get("inquiry"):
        return FindBounds.model_validate(stored, extra="ignore")
    if stored.get("metrics"):
        return FindSlowdown.model_validate(stored, extra="ignore")
    return FindCulprit.model_validate(stored, extra="ignore")


def _read_report(stored: Any) -> Any:
    """Tells a report by its `scan`, `fix` or `learned`. Before schema 0006, each had `learned`, if only as null."""
    if not isinstance(stored, dict):
        return stored
    if "scan" in stored:
        return ScanReport.model_validate(stored)
    if "fix" in stored:
        return FixReport.model_validate(stored)
    if stored.get("learned") is not None:
        return BoundsReport.model_validate(stored)
    return {name: value for name, value in stored.items() if name != "learned"}


StoredSpec = Annotated[AnySpec, Field(discriminator="kind"), BeforeValidator(_read_untagged_spec)]
StoredReport = Annotated[SerializeAsAny[SearchReport], BeforeValidator(_read_report)]
