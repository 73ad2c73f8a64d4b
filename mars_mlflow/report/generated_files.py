"""Recognise generated text files in a directory without a manifest (0.1.0, or a download)."""

import re
from pathlib import Path

_FILE_SIGNATURES = {
    "summary.csv": rb'"classifier","family","shinethrough","shinethrough_count",',
    "pairs.csv": rb'"first","second","shinethrough","shinethrough_count",',
    "per_class.csv": rb'"class","classifier","positives","found","missed_by_all",',
    "rows.csv": rb'"instance_id","true_label","finders","only_finder","pattern"\r?\n',
    "trend.csv": rb'"period","start","classifier","rows","positives","found",',
    "scores.json": rb'{"format": \d+, "positive": ',
    "shinethrough.txt": rb"ShineThrough: [\w ]+s (found )?that no other classifier (has|finds)\.",
    "occlusion.txt": rb"Occlusion: [\w ]+s "
    rb"(that only other classifiers have|missed that another classifier finds)\.",
    "report.html": rb'<!DOCTYPE html>.*(class="kicker">MARS REPORT<|content="mars-mlflow")',
}


def is_generated_file(file: Path) -> bool:
    with file.open("rb") as content:
        start = content.read(16_384)
    return file.name in _FILE_SIGNATURES and bool(
        re.match(_FILE_SIGNATURES[file.name], start, re.DOTALL)
    )
