"""What a host program needs of `dbx-run` once it is installed somewhere."""

import json
import shutil
from datetime import datetime
from pathlib import Path

from dbx_edge.export.exporter import export
from dbx_edge.runtime.bundle import Bundle
from dbx_edge.runtime.cli import main
from tests.runtime.cohorts import Child, save_cohort
from tests.samples import change_manifest, invoke


def test_events_and_results_carry_the_time_the_reference_and_the_bundles_version(bundle, tmp_path):
    unnamed = Bundle.open(bundle).manifest.version
    assert change_manifest(bundle, cutoffs=(1, 2, 3)).manifest.version != unnamed
    export(str(bundle), version="2.1")
    slides, options = (
        save_cohort(tmp_path / "slides", 2),
        ("-o", tmp_path / "out", "--model", bundle, "--reference", "B-7"),
    )
    assert invoke(main, slides, *options).exit_code == 2
    events = [json.loads(line) for line in invoke(main, slides / "s1.tif", *options, "--events").stdout.splitlines()]
    assert all(event["reference"] == "B-7" and datetime.fromisoformat(event["time"]).tzinfo for event in events)
    by_kind = {event["event"]: event for event in events}
    model, summary = by_kind["ready"]["model"], by_kind["slide"]["summary"]
    assert (model["version"], summary["model"], summary["reference"]) == ("2.1", model, "B-7")
    assert model["date"] <= by_kind["ready"]["time"] <= summary["timings"]["finished_at"]


def test_the_check_has_a_json_form(tmp_path):
    for model, is_sound in (("cells", True), (tmp_path, False)):
        done = invoke(main, "--check", "--json", "--device", "cpu", "--model", model)
        found = json.loads(done.stdout)
        states = {finding["subject"]: finding["state"] for finding in found["findings"]}
        assert (found["ok"], done.exit_code == 0, states["Bundle"] == "ok") == (is_sound,) * 3


def test_after_an_upgrade_a_watch_scores_new_slides_first(bundle, tmp_path):
    slides, options = save_cohort(tmp_path / "drop", 3), ("-o", tmp_path / "out", "--model", bundle)
    invoke(main, slides, *options)
    change_manifest(bundle, model_id="upgraded")
    shutil.copy(save_cohort(tmp_path / "more", 4) / "s3.tif", slides)
    with Child(slides, *options, "--watch", "--settle", 0) as child:
        done = [child.until("slide") for _ in range(4)]
    assert [Path(event["slide"]).stem for event in done] == ["s3", "s0", "s1", "s2"]
    assert not any(event["resumed"] for event in done)
