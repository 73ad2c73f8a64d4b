"""A cohort's saved view: its filter, its name, and the link to its report."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from mlflow.entities import Experiment

from mars_mlflow.tracking import schema
from mars_mlflow.tracking.classifier_runs import CLASSIFIER_FILTER, ClassifierRun
from mars_mlflow.tracking.cohort_rules import find_test_difference
from mars_mlflow.tracking.store import MAX_TAG_LENGTH, Store
from mars_mlflow.tracking.ui.markdown import DESCRIPTION_TAG, format_link
from mars_mlflow.tracking.ui.saved_views import (
    SavedView,
    build_run_file_link,
    list_views,
    remove_view,
    save_view,
    update_view,
)

_FILTER_PREFIX = f"tags.`{schema.COMPARISON}` = "
_NAME_PREFIX = "MARS: "
_REPORTS_PREFIX = "Open the MARS report: "
_MAX_REPORT_LINKS = 5
_MAX_TITLE_LENGTH = 180


@dataclass(frozen=True)
class ComparisonReference:
    """The comparison that a view shows. The field names are stored in the view's tag."""

    comparison_id: str
    home: str
    """The experiment id of the comparison run."""
    experiment_ids: Sequence[str]
    """The experiments of its classifier runs."""
    size: int
    """The number of runs to which its metrics were logged."""
    stamp: int


def save_cohort_view(
    store: Store,
    experiment_id: str,
    reference: ComparisonReference,
    runs: Sequence[ClassifierRun],
    *,
    title: str,
    traits: Mapping[str, str],
    columns: Sequence[str],
) -> str | None:
    """Save the view of `runs`, remove the views that it supersedes, and return its link.

    `traits` describe the test set, the most informative first. They distinguish equal titles.
    """
    key, previous_ids = runs[0].test_key, {run.comparison_id for run in runs}
    for view in list_cohort_views(store.client.get_experiment(experiment_id)):
        if view.key == key:
            if view.mars_state.get("stamp", 0) > reference.stamp:
                return None  # A later, concurrent comparison already saved this view.
        elif get_comparison_id(view) in previous_ids or _has_same_test(store, view, runs):
            remove_view(store, view)
    name = _NAME_PREFIX + title[:_MAX_TITLE_LENGTH]
    link = save_view(
        store,
        experiment_id,
        key=key,
        name=name,
        columns=columns,
        main_columns=[x for x in columns if re.search("tags|shinethrough|occlusion", x)],
        order_by="metrics.`mars/shinethrough`",
        filter=f"{_FILTER_PREFIX}'{reference.comparison_id}'",
        name_width=220,
        mars_state=asdict(reference),
        marsTitle=name,
        marsTraits=traits,
    )
    update_names_and_links(store, experiment_id)
    return link


def list_cohort_views(experiment: Experiment) -> list[SavedView]:
    """Return the experiment's views of one comparison each, the latest first."""
    return [view for view in list_views(experiment) if view.filter.startswith(_FILTER_PREFIX)]


def get_comparison_id(view: SavedView) -> str:
    """Return the id of the comparison run whose metrics a cohort's `view` shows."""
    return view.filter.removeprefix(_FILTER_PREFIX).strip("'")


def get_report_link(view: SavedView) -> str | None:
    """Return the link to the comparison's report, or None for a sweep's view."""
    if not view.filter.startswith(_FILTER_PREFIX):
        return None
    experiment_id = view.mars_state.get("home", view.experiment_id)
    return build_run_file_link(experiment_id, get_comparison_id(view), "report.html")


def read_reference(store: Store, view: SavedView) -> ComparisonReference:
    """Return the comparison behind `view`. For a view from 0.1.0, read its comparison run."""
    if view.mars_state:
        return ComparisonReference(**view.mars_state)
    comparison_id, experiment_ids = get_comparison_id(view), [view.experiment_id]
    matches = store.search_runs(experiment_ids, f"attributes.run_id = '{comparison_id}'")
    size = next((int(run.data.metrics["cohort/classifiers"]) for run in matches), -1)
    home = view.experiment_id
    return ComparisonReference(comparison_id, home, experiment_ids, size, view.saved_ms)


def update_names_and_links(store: Store, experiment_id: str) -> None:
    """Give each cohort's view a distinct name, and link the latest reports in the description."""
    experiment = store.client.get_experiment(experiment_id)
    views = list_cohort_views(experiment)
    names = _build_distinct_names(views)
    for view in views:
        if names[view.key] != view.name:
            update_view(store, view, name=names[view.key], marsTitle=_get_title(view))
    links = [
        format_link(names[view.key].removeprefix(_NAME_PREFIX), link)
        for view in views[:_MAX_REPORT_LINKS]
        if (link := get_report_link(view))
    ]
    _write_report_links(store, experiment, links)


def _has_same_test(store: Store, view: SavedView, runs: Sequence[ClassifierRun]) -> bool:
    """Compare the runs themselves: a key's variant depends on which other runs were selected."""
    if not view.key.startswith(runs[0].test_set):
        return False
    query = f"{CLASSIFIER_FILTER} AND tags.{schema.COMPARISON} = '{get_comparison_id(view)}'"
    members = map(ClassifierRun.from_run, store.search_runs([view.experiment_id], query))
    return not any(find_test_difference(member, run) for member in members for run in runs)


def _get_title(view: SavedView) -> str:
    """Return the name without traits, or without the number that 0.2.0 appended."""
    return view.content.get("marsTitle") or re.sub(r" \(\d+\)$", "", view.name)


def _build_distinct_names(views: Sequence[SavedView]) -> dict[str, str]:
    """Map each view's key to its title, plus the traits that distinguish it from equal titles."""
    traits_by_title: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for view in views:
        traits_by_title[_get_title(view)][view.key] = view.content.get("marsTraits", {})
    names = {}
    for title, traits in traits_by_title.items():
        labels: dict[str, tuple[str, ...]] = dict.fromkeys(traits, ())
        for trait in dict.fromkeys(trait for values in traits.values() for trait in values):
            extended = {
                key: (*labels[key], f"{trait}={values[trait]}") if trait in values else labels[key]
                for key, values in traits.items()
            }
            if len(set(extended.values())) > len(set(labels.values())):
                labels = extended
        counts = Counter(labels.values())
        for key, label in labels.items():
            is_ambiguous = counts[label] > 1 or (len(labels) > 1 and not label)
            parts = (*label, f"test set {key[:4]}..{key[-4:]}") if is_ambiguous else label
            names[key] = f"{title} [{', '.join(parts)}]" if parts else title
    return names


def _write_report_links(store: Store, experiment: Experiment, links: list[str]) -> None:
    """Keep one line of links in the description, which the UI shows above every view."""
    lines = experiment.tags.get(DESCRIPTION_TAG, "").split("\n")
    user_text = "\n".join(x for x in lines if not x.startswith(_REPORTS_PREFIX)).lstrip("\n")
    while links and len(_REPORTS_PREFIX + " | ".join(links) + user_text) + 2 > MAX_TAG_LENGTH:
        links.pop()
    links_line = _REPORTS_PREFIX + " | ".join(links) if links else ""
    description = "\n\n".join(filter(None, [links_line, user_text]))
    store.set_experiment_tag(experiment.experiment_id, DESCRIPTION_TAG, description)
