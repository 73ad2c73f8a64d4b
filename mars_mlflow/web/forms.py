"""The comparison and training forms. `draw` returns a task once the form is complete."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import streamlit as st

from mars_mlflow.data.task import choose_task
from mars_mlflow.io.formats.files import WORKBOOK_SUFFIXES, strip_compression_suffix
from mars_mlflow.option_fields import ChoiceSource
from mars_mlflow.options import PERIODS
from mars_mlflow.report.formatting import pluralize
from mars_mlflow.web.classifier_choices import load_classifier_titles, load_default_classifiers
from mars_mlflow.web.controls import (
    CONTROL_WIDTH,
    bind_widget,
    draw_file_control,
    draw_file_list,
    draw_option_control,
)
from mars_mlflow.web.form_state import TABLES_SLOT, FormState
from mars_mlflow.web.messages import show_error, show_task_error
from mars_mlflow.web.options import COMPARISON_OPTION_NAMES, OPTIONS, TRAINING_OPTION_NAMES
from mars_mlflow.web.preview_cache import PreviewCache
from mars_mlflow.web.samples import build_sample_dataset, build_sample_predictions
from mars_mlflow.web.tasks import ComparisonTask, PreviewTask, TablePreview, TrainingTask
from mars_mlflow.web.uploads import Upload

_FORMATS_CAPTION = "As CSV, TSV, Parquet, Excel or JSON Lines."
_MULTICLASS_LABEL = "Multiclass, one-vs-rest"
_ENCODINGS = ("utf-8", "utf-16", "cp1252", "cp1250", "cp1251", "gbk", "shift_jis", "euc-kr")


@dataclass
class _Form:
    form_state: FormState
    previews: PreviewCache
    experiment: str

    def _build_preview_task(self, upload: Upload) -> PreviewTask:
        return PreviewTask(upload, **self.form_state.get_options(["encoding"]))

    def _describe_upload(self, upload: Upload) -> str:
        size = pluralize(len(upload.content), "byte")
        if not _is_workbook(upload):
            return size
        (preview,) = self.previews.get(self._build_preview_task(upload))
        return f'{size}, sheet "{preview.sheet}"' if preview.sheet else size

    def _list_sheets(self, upload: Upload) -> Sequence[str]:
        return (
            self.previews.get(self._build_preview_task(upload))[0].sheets
            if _is_workbook(upload)
            else ()
        )

    def _list_choices(self, choice_source: ChoiceSource) -> Sequence[str]:
        if choice_source == "encodings":
            return _ENCODINGS
        if choice_source == "periods":
            return PERIODS
        uploads = [*self.form_state.get_uploads(), *self.form_state.get_uploads("truth")]
        if choice_source == "all_columns":
            choice_source, uploads = "columns", [*uploads, *self.form_state.get_uploads("data")]
        tasks = list(map(self._build_preview_task, uploads))
        if choice_source == "metadata_columns":
            choice_source, tasks = (
                "columns",
                [*map(self._build_preview_task, self.form_state.get_uploads("data"))] or tasks,
            )
        previews = self.previews.get(*tasks)
        return list(
            dict.fromkeys(x for preview in previews for x in getattr(preview, choice_source))
        )

    def _describe_metadata(self, upload: Upload) -> str:
        (preview,) = self.previews.get(self._build_preview_task(upload))
        sheet = f', sheet "{preview.sheet}"' if preview.sheet else ""
        return _format_shape(preview) + sheet

    def _draw_tables(
        self,
        layout_caption: str,
        build_sample: Callable[[], Upload],
        sample_caption: str,
        multiple: bool,
    ) -> bool:
        """Draw the uploader and the list of tables. Return whether any table is uploaded."""
        form_state = self.form_state
        st.caption(f"{layout_caption}  \n{_FORMATS_CAPTION}")
        draw_file_control(form_state, TABLES_SLOT, multiple=multiple)
        if not form_state.get_uploads():
            with st.container(horizontal=True, vertical_alignment="center"):
                st.button(
                    "Try a sample",
                    on_click=lambda: form_state.add(
                        TABLES_SLOT, [build_sample()], multiple=multiple
                    ),
                )
                st.download_button(
                    "Download the sample",
                    lambda: build_sample().content,
                    "sample.csv",
                    on_click="ignore",
                    type="tertiary",
                )
                st.caption(sample_caption)
            return False
        draw_file_list(form_state, TABLES_SLOT, self._describe_upload, self._list_sheets)
        return True

    def _draw_options(self, names: Sequence[str], always_visible: Collection[str] = ()) -> None:
        """Draw the options that are set or suggested by an error, or all with "More options"."""
        form_state = self.form_state
        row, files = st.container(horizontal=True, vertical_alignment="bottom"), st.container()
        show_all = st.toggle(
            "More options", form_state.values.get("all", False), **bind_widget(form_state, "all")
        )
        visible_names = [
            name
            for name in names
            if show_all or name in {*always_visible, *form_state.visible_options}
        ]
        slots = [name for name in visible_names if OPTIONS[name].kind == "file"]
        for name, column in zip(slots, files.columns(2) if slots else (), strict=False):
            with column.container(key=f"slot-{name}", gap="xsmall"):
                draw_file_control(form_state, name)
                describe_upload = (
                    self._describe_metadata if name == "data" else self._describe_upload
                )
                draw_file_list(form_state, name, describe_upload, self._list_sheets)
        for name in visible_names:
            if name not in slots:
                with row:
                    draw_option_control(
                        form_state, name, partial(self._list_choices, OPTIONS[name].choice_source)
                    )


class ComparisonForm(_Form):
    action: ClassVar = "Compare"

    def draw(self) -> ComparisonTask | None:
        if not self._draw_tables(
            "One table with `instance_id`, `classifier`, `pred_label` and `true_label`; or "
            "`true_label` and a column for each classifier; or a file for each classifier.",
            build_sample_predictions,
            "Four simulated fraud detectors on 2,000 payments.",
            multiple=True,
        ):
            return None
        metadata_options = ["by", "show"] if self.form_state.get_uploads("data") else []
        self._draw_options(
            COMPARISON_OPTION_NAMES, always_visible=["positive", "budget", *metadata_options]
        )
        options = self.form_state.get_options(COMPARISON_OPTION_NAMES)
        return ComparisonTask(self.experiment, self.form_state.get_uploads(), options)


class TrainingForm(_Form):
    action: ClassVar = "Train and compare"

    def draw(self) -> TrainingTask | None:
        if not self._draw_tables(
            "A row for each instance, with its class in one column. Text, categories, dates and "
            "missing values are supported. A quarter of the rows is held out for testing.",
            build_sample_dataset,
            "The Wisconsin breast cancer data (Wolberg, Street and Mangasarian).",
            multiple=False,
        ):
            return None
        (upload,) = self.form_state.get_uploads()
        (preview,) = self.previews.get(self._build_preview_task(upload))
        if preview.error:
            self.form_state.reveal_fix_options(preview.error)
        with st.container(horizontal=True):
            target_options = self._draw_target_controls(preview) if preview.columns else None
        with st.container():
            classifiers = self._draw_classifier_control() if target_options else ()
        self._draw_options(TRAINING_OPTION_NAMES)
        if preview.error:
            show_task_error(preview.error, self.form_state.apply_fix, key="table")
        if not target_options or len(classifiers) < 2:
            return None
        options = self.form_state.get_options(TRAINING_OPTION_NAMES) | target_options
        return TrainingTask(self.experiment, upload, classifiers, options)

    def _build_preview_task(self, upload: Upload) -> PreviewTask:
        options = self.form_state.get_options(["encoding", "target", "na_is_class"])
        return PreviewTask(upload, is_dataset=True, **options)

    def _describe_upload(self, upload: Upload) -> str:
        (preview,) = self.previews.get(self._build_preview_task(upload))
        return ", ".join(filter(None, [super()._describe_upload(upload), _format_shape(preview)]))

    def _draw_target_controls(self, preview: TablePreview) -> dict[str, str | None] | None:
        """Draw the target and positive class selectors, preset to the command line's defaults."""
        columns, target, class_counts = preview.columns, preview.target, preview.class_counts
        st.selectbox(
            OPTIONS["target"].label,
            columns,
            index=columns.index(target) if target in columns else None,
            placeholder=OPTIONS["target"].unset,
            help=OPTIONS["target"].help,
            width=CONTROL_WIDTH,
            **bind_widget(self.form_state, "target", target, *columns),
        )
        if not class_counts:
            return None
        labels = list(dict.fromkeys([choose_task(class_counts).positive, *class_counts]))
        previous = self.form_state.values.get("positive")
        positive = st.selectbox(
            OPTIONS["positive"].label,
            labels,
            index=labels.index(previous) if previous in labels else 0,
            format_func=lambda x: (
                _MULTICLASS_LABEL if x is None else f"{x} ({pluralize(class_counts[x], 'row')})"
            ),
            help="The class that counts as positive.",
            width=CONTROL_WIDTH,
            **bind_widget(self.form_state, "positive", target, *class_counts.items()),
        )
        return {"target": target, "positive": positive}

    def _draw_classifier_control(self) -> tuple[str, ...]:
        titles = load_classifier_titles()
        selected = st.pills(
            "Classifiers",
            titles,
            selection_mode="multi",
            default=self.form_state.values.get("models", load_default_classifiers()),
            format_func=lambda code: f"**{code}** {titles[code].partition(';')[0]}",
            help="\n".join(f"- **{code}**: {title}" for code, title in titles.items()),
            **bind_widget(self.form_state, "models"),
        )
        if len(selected) < 2:
            show_error("MARS compares two or more classifiers. Choose another.")
        return tuple(code for code in titles if code in selected)


def _is_workbook(upload: Upload) -> bool:
    return strip_compression_suffix(Path(upload.name)).suffix.lower() in WORKBOOK_SUFFIXES


def _format_shape(preview: TablePreview) -> str:
    shape = f"{pluralize(preview.row_count, 'row')} and {pluralize(len(preview.columns), 'column')}"
    return shape if preview.columns else ""
