"""Write the report's files, which are the same on disk and in a comparison run."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, cast

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.comparison.trend import select_published_trend
from mars_mlflow.io.atomic_write import write_atomically
from mars_mlflow.io.spreadsheet import write_csv
from mars_mlflow.progress import track_progress
from mars_mlflow.report.charts.bubbles import build_bubble_scene
from mars_mlflow.report.formatting import TITLES, Score
from mars_mlflow.report.generated_files import is_generated_file
from mars_mlflow.report.images.renderer import PngRenderer, open_renderer
from mars_mlflow.report.page import DEFAULT_REPORT_OPTIONS, PageOptions, render_page_chunks
from mars_mlflow.report.text import format_matrices

if TYPE_CHECKING:
    from mars_mlflow.engines.aggregation.log_comparison import LogComparison

_REQUIRED_FILES = [
    "summary.csv",
    "pairs.csv",
    "per_class.csv",
    "rows.csv",
    "scores.json",
    "report.html",
]


def write_report(
    comparison: Comparison,
    output_directory: Path,
    *,
    images: bool = True,
    options: PageOptions = DEFAULT_REPORT_OPTIONS,
) -> None:
    """Write the report to `output_directory` without overwriting user files."""
    with stage_report_directory(output_directory, images=images, inputs=()) as staging_directory:
        write_report_files(comparison, staging_directory, images=images, options=options)


def stage_report_directory(
    output_directory: Path, *, images: bool, inputs: Iterable[Path]
) -> AbstractContextManager[Path]:
    """Yield an empty staging directory. A conflicting file raises `MarsError` on entry."""
    charts = [f"{score}.png" for score in TITLES]
    names = sorted(
        [*_REQUIRED_FILES, *(f"{score}.txt" for score in TITLES), *(charts if images else ())]
    )
    return write_atomically(
        output_directory,
        inputs=inputs,
        expected=names,
        outdated=[*charts, "trend.csv"],
        is_generated=is_generated_file,
    )


@track_progress("Writing the report")
def write_report_files(
    comparison: Comparison,
    output_directory: Path,
    *,
    images: bool = True,
    options: PageOptions = DEFAULT_REPORT_OPTIONS,
) -> None:
    """Write the report, its tables and `scores.json`; with `images`, the two PNGs too."""
    _ = comparison.sample  # Drawn once, before several threads need it.
    # The pool's tasks release the GIL: the rank tests, writing the longest table, and the
    # browser's rendering, which needs only the first two tables.
    with _open_optional_renderer(images) as renderer, ThreadPoolExecutor(2) as pool:
        statistics_future = pool.submit(lambda: (comparison.delong, comparison.verdict))
        write_csv(comparison.summary.reset_index(), output_directory / "summary.csv")
        write_csv(comparison.pairs, output_directory / "pairs.csv")
        score_futures = [
            pool.submit(_write_score_files, comparison, score, output_directory, renderer)
            for score in TITLES
        ]
        write_csv(comparison.per_class, output_directory / "per_class.csv")
        if (trend := select_published_trend(comparison)) is not None:
            write_csv(trend.astype({"start": "str"}), output_directory / "trend.csv")
        rows_future = pool.submit(_write_rows, comparison, output_directory / "rows.csv", options)
        statistics_future.result()
        _write_scores_json(comparison, output_directory)
        with (output_directory / "report.html").open("wb") as page:
            page.writelines(render_page_chunks(comparison, options))
        for future in [*score_futures, rows_future]:
            future.result()


def _write_rows(comparison: Comparison, path: Path, options: PageOptions) -> None:
    if comparison.sample is comparison or not options.has_all_rows:
        write_csv(comparison.rows, path)
    else:
        cast("LogComparison", comparison).write_rows(path)


def _write_scores_json(comparison: Comparison, output_directory: Path) -> None:
    document = json.dumps(comparison.to_dict(), allow_nan=False)
    (output_directory / "scores.json").write_text(document + "\n", encoding="utf-8")


def write_score(
    comparison: Comparison,
    score: Score,
    output_directory: Path,
    *,
    images: bool = True,
    inputs: Iterable[Path] = (),
) -> None:
    """Write one score's matrices and chart. Without `images`, an earlier chart is removed."""
    with (
        _open_optional_renderer(images) as renderer,
        write_atomically(
            output_directory,
            inputs=inputs,
            outdated=[f"{score}.png"],
            is_generated=is_generated_file,
        ) as staging_directory,
    ):
        _write_score_files(comparison, score, staging_directory, renderer)


def _write_score_files(
    comparison: Comparison, score: Score, output_directory: Path, renderer: PngRenderer | None
) -> None:
    (output_directory / f"{score}.txt").write_text(
        format_matrices(comparison, score) + "\n", encoding="utf-8"
    )
    if renderer:
        (output_directory / f"{score}.png").write_bytes(
            renderer.render_png(build_bubble_scene(comparison, score))
        )


def _open_optional_renderer(images: bool) -> AbstractContextManager[PngRenderer | None]:
    return open_renderer() if images else nullcontext()
