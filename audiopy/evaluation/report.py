"""An evaluation as table rows and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from audiopy.evaluation.manifest import ManifestEntry
from audiopy.evaluation.results import Evaluation, ScoredFile, Total
from audiopy.evaluation.scoring import ErrorCounts, get_longest_deletion, get_longest_insertion, iter_differences

_RATE_NAMES = {"word": "WER", "character": "CER"}
_WORST_FILE_COUNT = 5
_MAX_DIFFERENCE_COUNT = 3  # for each file
_MAX_QUOTE_LENGTH = 24  # characters


def tabulate_totals(evaluation: Evaluation) -> list[list[str]]:
    """A header, a row for each language, and one for each unit that several languages share."""
    totals = evaluation.compute_totals(by_language=True)
    units = [total.unit for total in totals]
    totals += [total for total in evaluation.compute_totals(by_language=False) if units.count(total.unit) > 1]
    rows = [["Language", "Files", "Error rate", "Errors", "Substitutions", "Deletions", "Insertions"]]
    for total in totals:
        counts = total.counts
        edits = map(str, (counts.substitutions, counts.deletions, counts.insertions))
        rows.append([total.language or "all", str(total.file_count), *_format_counts(counts, total.unit), *edits])
    return rows


def tabulate_worst_files(evaluation: Evaluation) -> list[list[str]]:
    """A header and a row for each of the files with the highest error rates, or no rows if there are no errors."""
    files = [file for file in evaluation.files if file.counts.errors]
    files.sort(key=lambda file: (file.counts.error_rate, file.counts.errors), reverse=True)
    rows = [
        [file.entry.audio, *_format_counts(file.counts, file.unit), _format_differences(file)]
        for file in files[:_WORST_FILE_COUNT]
    ]
    return [["Worst files", "Error rate", "Errors", "Reference -> transcript"], *rows] if rows else []


def build_json_report(evaluation: Evaluation, skipped: Sequence[ManifestEntry]) -> dict[str, Any]:
    """All of `evaluation`, and the entries that were `skipped` for lack of text."""
    rates = {total.unit: total.counts.error_rate for total in evaluation.compute_totals(by_language=False)}
    return {
        "wer": rates.get("word"),
        "cer": rates.get("character"),
        "audio_seconds": evaluation.audio_seconds,
        "elapsed_seconds": evaluation.elapsed_seconds,
        "x_realtime": evaluation.x_realtime,
        "languages": list(map(_describe_total, evaluation.compute_totals(by_language=True))),
        "files": list(map(_describe_file, evaluation.files)),
        "failed": [_describe_entry(file.entry) | {"error": file.error} for file in evaluation.failures],
        "skipped": list(map(_describe_entry, skipped)),
    }


def _format_counts(counts: ErrorCounts, unit: str) -> tuple[str, str]:
    return f"{counts.error_rate:.2%} {_RATE_NAMES[unit]}", f"{counts.errors}/{counts.reference_length}"


def _format_differences(file: ScoredFile) -> str:
    def quote_tokens(tokens: Sequence[str]) -> str:
        text = (" " if file.unit == "word" else "").join(tokens)
        return f'"{text}"' if len(text) <= _MAX_QUOTE_LENGTH else f'"{text[:_MAX_QUOTE_LENGTH]}..."'

    differences = [" -> ".join(map(quote_tokens, pair)) for pair in iter_differences(file.alignment)]
    return ", ".join(differences[:_MAX_DIFFERENCE_COUNT]) + (", ..." if differences[_MAX_DIFFERENCE_COUNT:] else "")


def _describe_entry(entry: ManifestEntry) -> dict[str, Any]:
    return {"line": entry.line_number, "audio": entry.audio}


def _describe_counts(counts: ErrorCounts) -> dict[str, Any]:
    return {"error_rate": counts.error_rate, "errors": counts.errors, **asdict(counts)}


def _describe_total(total: Total) -> dict[str, Any]:
    return {"language": total.language, "unit": total.unit, "file_count": total.file_count} | _describe_counts(
        total.counts
    )


def _describe_file(file: ScoredFile) -> dict[str, Any]:
    return {
        **_describe_entry(file.entry),
        "language": file.language,
        "unit": file.unit,
        **_describe_counts(file.counts),
        "longest_deletion": get_longest_deletion(file.alignment),
        "longest_insertion": get_longest_insertion(file.alignment),
        "duration": file.transcript.duration,
        "reference": file.entry.text,
        "text": file.transcript.text,
        "problems": list(map(asdict, file.transcript.problems)),
    }
