import csv
import io
import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from autoscaler.model.errors import InputError
from autoscaler.recording.file import reading_recording
from autoscaler.recording.samples import Decision, ResizeSample, WaitingPod, row_id
from tests.recording.recordings import DAY, HOUR, START, cluster, job_at, recorder, report_of, run, wait_for_writes

FORMAT_1 = Path(__file__).with_name("format-1.db")
"""What `write_morning` wrote in the first release that recorded. It is never written again."""
HOSTILE = "=cmd|<script>x</script>\x1b[31m"


def write_morning(path, team="vision"):
    """Three hours, an hour's gap, and one more."""

    def bert(size):
        return job_at("bert", size, measured="2=100 6=250")

    def resize(before, after):
        return [ResizeSample(row_id("bert"), before, after, "make-room", "gives way", 30 * after)]

    vit, waiting = job_at("vit", 3, team=team, gpus=2), {1: WaitingPod("notebooks", "notebooks", None)}
    with closing(recorder(path)) as writer:
        writer.record(START, cluster(bert(2)))
        writer.record(START + HOUR, cluster(bert(6), vit), resize(2, 6))
        writer.record(START + 2 * HOUR - 90, cluster(bert(6), vit, waiting=waiting))
        writer.record(START + 2 * HOUR, cluster(bert(1), vit), resize(6, 1))
        writer.record(START + 3 * HOUR, cluster(bert(1), vit))
    with closing(recorder(path)) as writer:
        writer.record(START + 4 * HOUR, cluster(vit))
        writer.record(START + 5 * HOUR, cluster())
    return path


@pytest.fixture
def morning(tmp_path):
    return write_morning(tmp_path / "morning.db")


def figures(rows, *fields):
    return {row["name"]: tuple(row[field] for field in fields) for row in rows}


@pytest.mark.parametrize("kept", [False, True], ids=["written now", "format 1"])
def test_the_figures_leave_out_the_gap(morning, kept):
    report = report_of(shutil.copy(FORMAT_1, morning) if kept else morning)
    fields = "gpu_hours", "extra_gpu_hours", "yielded_gpu_hours", "resizes", "lost_gpu_hours"
    bert, vit = (9, 4, 1, 2, round(210 / 3600, 6)), (18, 6, 0, 0, 0)
    assert figures(report["jobs"], *fields) == {"bert": bert, "vit": vit}
    assert figures(report["teams"], *fields) == {"nlp": bert, "vision": vit, "notebooks": (0,) * 5}
    assert figures(report["teams"], "net_gpu_hours")["nlp"] == (pytest.approx(4 - 1 - 210 / 3600),)
    assert figures(report["teams"], "waited_pods", "mean_wait_s")["notebooks"] == (1, 90)
    # An hour at the submitted size, and one at 2.5 times its speed. Size 1 was not measured.
    assert figures(report["jobs"], "speedup") == {"bert": (0.75,), "vit": (None,)}
    assert report["gaps"] == [{"since": "2026-01-01T03:00:00Z", "until": "2026-01-01T04:00:00Z", "seconds": HOUR}]


def test_a_recording_of_format_1_can_be_added_to(tmp_path):
    with closing(recorder(path := shutil.copy(FORMAT_1, tmp_path))) as writer:
        for hour in (6, 7):
            writer.record(START + hour * HOUR, cluster(job_at("bert", 4)))
    assert report_of(path)["total"]["extra_gpu_hours"] == 12
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
    assert "ml/bert and ml/vit were not recorded" in " ".join(run("simulate", path).stdout.split())


def test_every_command_reads_format_1_and_leaves_it_as_it_is(tmp_path):
    path = Path(shutil.copy(FORMAT_1, tmp_path))
    assert "selectors and tolerations of ml/bert and ml/vit were not recorded" in run("simulate", path).stdout
    assert "6 → 1" in run("history", "bert", "--record", path).stdout
    assert "ml/vit" in run("report", path, "-o", "html").stdout
    assert path.read_bytes() == FORMAT_1.read_bytes()


@pytest.mark.parametrize("name", ["bert", "ml/bert", "job/bert", "Jobs.batch/ml/bert"])
def test_history_has_the_resizes_of_a_job_that_is_gone(morning, name):
    found = json.loads(run("history", name, "--record", morning, "-o", "json").stdout)
    assert (found["namespace"], found["submitted_replicas"]) == ("ml", {"": 2})
    assert [(r["time"][11:16], r["from"], r["to"], r["message"]) for r in found["resizes"]] == [
        ("01:00", 2, 6, "gives way"),
        ("02:00", 6, 1, "gives way"),
    ]


def test_history_says_what_it_cannot_find_or_tell_apart(tmp_path):
    sample = cluster(bert := job_at("bert", 2))
    sample.jobs[1] = bert._replace(facts=bert.facts._replace(namespace="cv"))
    with closing(recorder(path := tmp_path / "twins.db")) as writer:
        writer.record(START, sample)
    assert "job/cv/bert" in run("history", "bert", "--record", path, status=2).stderr
    assert "Job cv/bert" in run("history", "bert", "-n", "cv", "--record", path).stdout
    assert "did you mean cv/bert and ml/bert?" in run("history", "bret", "--record", path, status=2).stderr
    assert "no other source" in run("history", "bert", "--record", path, "--demo", status=2).stderr


@pytest.mark.parametrize(("applied", "restarts"), [(False, 3), (True, 0)])
def test_a_dry_run_shows_the_restarts_and_the_warnings(tmp_path, applied, restarts):
    with closing(recorder(path := tmp_path / "dry.db", applied=applied)) as writer:
        # The last is a resize by hand.
        for hour, (size, target) in enumerate([(2, 6), (2, 6), (2, 4), (2, 2), (3, 3)]):
            bert = job_at("bert", size, warnings="it may crash\nits minimum is 2")
            writer.record(START + hour * HOUR, cluster(bert._replace(decision=Decision("grow", target, str(hour), 1))))
    (found,) = report_of(path)["jobs"]
    assert (found["planned_resizes"], found["warnings"]) == (restarts, ["it may crash", "its minimum is 2"])
    for name in ("table", "markdown", "html"):
        text = run("report", path, "-o", name).stdout
        assert "ml/bert: it may crash" in text
        assert ("with 3 restarts" in text) != applied


@pytest.mark.parametrize("since", ["210m", "2026-01-01T01:30:00Z"])
def test_since_cuts_the_rows_that_span_it(morning, since):
    report = report_of(morning, 0, "--since", since)
    assert figures(report["jobs"], "extra_gpu_hours", "resizes") == {"bert": (2, 1), "vit": (5, 0)}


def test_each_format_has_the_figures_and_the_gap_and_keeps_names_as_text(tmp_path):
    path = write_morning(tmp_path / "morning.db", HOSTILE)
    out = {name: run("report", path, "-o", name).stdout for name in ("table", "markdown", "csv", "html")}
    for name in ("table", "markdown", "html"):
        text = " ".join(out[name].split())
        assert "Jobs had 10 GPU-hours above their submitted sizes" in text
        assert "nothing was recorded for 1h" in text
    assert not any("\x1b" in text for text in out.values())
    assert "<script>x" not in out["html"] + out["markdown"]
    rows = list(csv.DictReader(io.StringIO(out["csv"])))
    assert (rows[0]["type"], rows[0]["name"][:5], rows[0]["extra_gpu_hours"]) == ("team", "'=cmd", "6.0")


def test_what_is_older_than_the_stated_age_is_dropped(tmp_path):
    with closing(recorder(path := tmp_path / "days.db", max_age=2 * DAY)) as writer:
        for day in range(6):
            writer.record(START + day * DAY, cluster(job_at("long", 3), job_at(f"day-{day}", 4)))
    report = report_of(path)
    assert (report["since"], figures(report["jobs"], "extra_gpu_hours")["long"]) == ("2026-01-04T00:00:00Z", (48,))
    with closing(sqlite3.connect(path)) as db:
        assert not db.execute("SELECT 1 FROM jobs WHERE name IN ('day-0', 'day-1')").fetchall()


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


DAMAGE = {
    "cut": (lambda path: path.write_bytes(path.read_bytes()[:-5000]), "is cut short"),
    "cut in its header": (lambda path: path.write_bytes(path.read_bytes()[:50]), "is cut short"),
    "text": (lambda path: path.write_text("name,submit_s\n" * 100), "it is not SQLite"),
    "one byte": (lambda path: path.write_text("\n"), "is not a recording"),
    "foreign": (lambda path: execute(path, "PRAGMA application_id = 0"), "another program's"),
    "newer": (lambda path: execute(path, "PRAGMA user_version = 3"), "Upgrade autoscale"),
}


@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=DAMAGE)
def test_a_cut_or_foreign_file_is_named_and_left_as_it_is(morning, damage, message):
    damage(morning)
    before = morning.read_bytes()
    assert message in " ".join(run("report", morning, status=2).stderr.split())
    with pytest.raises(InputError, match=message):
        recorder(morning)
    assert morning.read_bytes() == before


@pytest.mark.parametrize("command", ["report", "simulate"])
@pytest.mark.parametrize("change", ["jobs SET gpus = 'x'", "jobs SET measured = '2=a 3=b'", "sessions SET until = 'x'"])
def test_a_value_that_was_edited_is_reported_as_damage(morning, command, change):
    execute(morning, f"UPDATE {change}")
    assert "is damaged" in run(command, morning, status=2).stderr


def test_a_reader_that_holds_the_file_loses_the_writer_nothing(tmp_path):
    with closing(recorder(path := tmp_path / "busy.db")) as writer:
        writer.record(START, cluster(job_at("bert", 4)))
        wait_for_writes(writer)
        with reading_recording(str(path)):
            writer.record(START + HOUR, cluster(job_at("bert", 5)))
            time.sleep(0.7)  # Longer than the writer waits in one try.
        writer.record(START + 2 * HOUR, cluster())
    assert report_of(path)["total"]["extra_gpu_hours"] == 5


def test_recording_resumes_after_a_full_disk_and_shows_the_gap(tmp_path):
    with closing(recorder(path := tmp_path / "full.db")) as writer:
        for hour in (0, 1):
            writer.record(START + hour * HOUR, cluster(job_at("bert", 4)))
        wait_for_writes(writer)
        writer.store._db.execute("PRAGMA max_page_count = 1")
        writer.record(START + 2 * HOUR, cluster(*(job_at(f"job-{n}", 4) for n in range(500))))
        wait_for_writes(writer)
        assert writer.store.failure == "database or disk is full"
        for hour in (3, 4):
            writer.record(START + hour * HOUR, cluster(job_at("bert", 4)))
    report = report_of(path)
    assert (report["total"]["extra_gpu_hours"], [gap["seconds"] for gap in report["gaps"]]) == (4, [2 * HOUR])


def test_of_two_writers_the_later_keeps_the_file_and_no_hour_counts_twice(tmp_path):
    path, sample = tmp_path / "shared.db", cluster(job_at("bert", 4))
    with closing(recorder(path)) as first, closing(recorder(path)) as second:
        for hour, writer in enumerate((first, first, second, first, second)):
            writer.record(START + hour * HOUR, sample)
            wait_for_writes(writer)
        assert (first.store.healthy, second.store.healthy) == (False, True)
    assert report_of(path)["total"]["extra_gpu_hours"] == 6


def test_the_dry_run_line_covers_only_the_dry_run(tmp_path):
    path = tmp_path / "mixed.db"
    for applied, hours in ((True, (0, 1)), (False, (2, 3)), (True, (4, 5))):
        with closing(recorder(path, applied=applied)) as writer:
            for hour in hours:
                writer.record(START + hour * HOUR, cluster(job_at("bert", 4)))
    lines = re.findall(r'class="line planned" d="([^"]*)"', run("report", path, "-o", "html").stdout)
    assert [re.findall(r"[MH](\d+)", line) for line in lines] == [["200", "300"]] * 2
