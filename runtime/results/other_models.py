"""What the models beside the first give for a slide, and where that goes in the slide's folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from dbx_edge.runtime.bundle import Bundle, Manifest
from dbx_edge.runtime.errors import DbxError, InputError
from dbx_edge.runtime.progress import Notice
from dbx_edge.runtime.results.file_names import MODELS
from dbx_edge.runtime.results.result_folder import ResultFolder, portable, tagged
from dbx_edge.runtime.results.summary import ModelStatus, Summary

_LONGEST_NAME_BYTES = 100


class _Summarised(Protocol):
    @property
    def typed_summary(self) -> Summary: ...


Result = TypeVar("Result", bound=_Summarised)


@dataclass(frozen=True, eq=False)
class OtherResults(Mapping[str, Result], Generic[Result]):
    """By each model's name. A model that gave no result is not among them, but among the `failures`."""

    results: Mapping[str, Result] = field(default_factory=dict)
    failures: Mapping[str, Exception] = field(default_factory=dict)
    stored: Mapping[str, ModelStatus] = field(default_factory=dict)
    """Of those that only the slide's folder has."""

    def __getitem__(self, name: str) -> Result:
        if name in self.failures:
            raise KeyError(failure_notice(name, cause_of(self.failures[name])))
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def statuses(self) -> dict[str, ModelStatus]:
        statuses = dict(self.stored)
        statuses |= {name: ModelStatus.model_validate(result.typed_summary) for name, result in self.results.items()}
        statuses |= {name: ModelStatus(status="failed", cause=cause_of(error)) for name, error in self.failures.items()}
        return dict(sorted(statuses.items()))


def model_name(manifest: Manifest) -> str:
    """Its own name, made safe as a folder's."""
    shortened = manifest.name.encode(errors="replace")[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    return portable(shortened) or "model"


def check_names_differ(bundles: Sequence[Bundle]) -> None:
    """Windows and macOS do not tell folders apart by case."""
    named: dict[str, Bundle] = {}
    for bundle in bundles:
        name = model_name(bundle.manifest)
        namesake = named.setdefault(name.casefold(), bundle)
        if namesake is not bundle:
            raise InputError(
                f"The models {namesake.argument} and {bundle.argument} are both named {name}, so their results could "
                "not be told apart. Leave out one, or export it again from a file or checkpoint of another name."
            )


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, DbxError) else f"It failed unexpectedly ({error!r}). Run it alone."


def failure_notice(name: str, cause: str | None) -> Notice:
    return Notice("model-failed", f"The model {name} gave no result. {cause}")


def with_statuses(summary: Summary, statuses: Mapping[str, ModelStatus]) -> Summary:
    """The first model's summary, which tells of the others. Its own status stays: its figures can still be used."""
    failed = [failure_notice(name, own.cause) for name, own in statuses.items() if own.status == "failed"]
    # The notice of research use stays the last.
    notices = [*summary.notices[:-1], *map(str, failed), *summary.notices[-1:]]
    codes = [*summary.notice_codes[:-1], *(notice.code for notice in failed), *summary.notice_codes[-1:]]
    return summary.model_copy(update={"models": dict(statuses), "notices": notices, "notice_codes": codes})


def folder_of(slide_folder: ResultFolder, name: str) -> ResultFolder:
    page = slide_folder.cohort_page
    return ResultFolder(slide_folder.path / MODELS / name, page and f"../../{page}")


def replaced_folder(slide_folder: ResultFolder, keep_in: Path) -> Path:
    """Where the other models' earlier results go, if the first model's go to `keep_in`."""
    return keep_in / tagged(slide_folder.path.resolve().name, MODELS)


def stored_summaries(slide_folder: ResultFolder) -> dict[str, Summary]:
    """Of the other models' results that a slide's folder holds."""
    models = slide_folder.path / MODELS
    found = {path.name: ResultFolder(path).read() for path in models.iterdir()} if models.is_dir() else {}
    return {name: summary for name, summary in found.items() if summary}
