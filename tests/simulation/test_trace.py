"""Traces as people and spreadsheets save them."""

import pytest

from autoscaler.model.errors import InputError
from autoscaler.model.settings import TeamSettings
from autoscaler.simulation.trace import COLUMNS, TraceJob, parse_trace, read_trace
from autoscaler.sources.config.reader import read

HEADER = ",".join(COLUMNS)
ROW = "bert,0.5,1548,4,1,16,1.5,32Gi,1,1=0.5 4=2"
TEXT = f"{HEADER}\n{ROW}\n"
BERT = TraceJob("bert", 0.5, 1548, 4, 1, 16, "1.5", "32Gi", 1, ((1, 0.5), (4, 2)))


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace(",", "\t").encode("utf-16"),
        TEXT.replace(",", ";").encode(),
        f"sep=;\n{TEXT.replace(',', ';').replace('.', ',')}".encode(),
        TEXT.replace(",", " , ").encode(),
        TEXT.replace("1548", "1\xa0548").encode(),
        f"{HEADER.upper().replace('_', ' ')}\n\n,,,,,,,,,\n{ROW}\n\n".encode(),
        f"Jobs; March,,,\n\n{TEXT}".encode(),
        f",owner,{HEADER},,\n,ada,{ROW},,\n".encode(),
        TEXT.replace(",4,1,16,", ",4.0,1.00,1.6E+01,").encode(),
        "\n".join(",".join(f'"{cell}"' for cell in reversed(line.split(","))) for line in (HEADER, ROW)).encode(),
    ],
)
def test_every_form_reads_the_same(tmp_path, data):
    (tmp_path / "trace.csv").write_bytes(data)
    assert read_trace(tmp_path / "trace.csv") == [BERT]


def test_jobs_come_in_order_of_arrival():
    rows = [ROW.replace("bert,0.5", start) for start in ("c,9", "b,1", "a,9")]
    assert [job.name for job in parse_trace("\n".join([HEADER, *rows]), "t")] == ["b", "c", "a"]


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("name", "", "is empty"),
        ("name", "bert", "'bert' is on line 2 too"),
        ("submit_s", "-1", "is negative"),
        ("submit_s", "12:30", "is not a number"),
        ("submit_s", "1735689600000", "give it in seconds"),
        ("work", "nan", "is not a number"),
        ("work", "0", "must be more than 0"),
        ("work", "1e999", "would take years"),
        ("work", '"1,548"', "a decimal mark or a thousands separator"),
        ("replicas", "2.5", "is not a whole number"),
        ("replicas", "17", "outside the job's bounds, 1 to 16"),
        ("min_replicas", "0", "is not a whole number from 1"),
        ("memory", "32GB", "is not a quantity"),
        ("gpu", "0.5", "is not a whole number from 0"),
        ("throughput", "1:5", "is not SIZE=SPEED"),
        ("throughput", "1=0", "is not a positive number"),
        ("throughput", '"1=1,200"', "a decimal mark or a thousands separator"),
    ],
)
def test_a_bad_cell_is_named_by_line_and_column(column, value, cause):
    cells = dict(zip(COLUMNS, ROW.split(","), strict=True)) | {"name": "other", column: value}
    with pytest.raises(InputError, match=rf"^t\.csv, line 4, column {column}: .*{cause}"):
        parse_trace(f"{TEXT}\n{','.join(cells.values())}\n", "t.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "t: is empty"),
        (HEADER, "t: has no jobs"),
        (ROW, "t: has no header row"),
        (TEXT.replace("gpu", "gpus"), "t, line 1: no column gpu; is 'gpus' meant?"),
        (f"{HEADER},Work\n{ROW},1", "t, line 1: column work is there twice"),
        (TEXT.replace(" ", ","), "t, line 2: has 11 cells under 10 columns"),
        (f"{HEADER}\nbert,0,1", "t, line 2, column replicas: is empty"),
        (TEXT.replace("4,1,16", "4,5,3"), "t, line 2, column max_replicas: 3 is below min_replicas, 5"),
        (TEXT.replace(",", ";").replace(".", ",").replace("1548", "1.548"), "t, line 2, column work: '1.548' could"),
        (f"{HEADER}\nbert,0,1.548,1,1,1,1,1Gi,1,1=1".replace(",", ";"), "t, line 2, column work: '1.548' could"),
    ],
)
def test_a_bad_file_is_refused(text, message):
    with pytest.raises(InputError) as error:
        parse_trace(text, "t")
    assert str(error.value).startswith(message)


def test_a_team_is_one_team_in_either_unicode_form_and_matches_the_config():
    forms = "\u00e9quipe", "e\u0301quipe"
    rows = [f"{number}{ROW},{team}" for number, team in enumerate(forms)]
    (team,) = {job.team for job in parse_trace("\n".join([f"{HEADER},team", *rows]), "t")}
    for form in forms:
        assert list(read(TeamSettings, {"shares": {form: {}}}).shares) == [team]
    with pytest.raises(ValueError, match="is given twice"):
        read(TeamSettings, {"shares": {form: {} for form in forms}})
