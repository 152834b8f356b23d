import numpy as np
import pytest

from stochflow.errors import InputError
from stochflow_rbm.network import Network, Samples, Trace
from tests.rbm.network.support import single


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "db.csv").write_bytes(text.encode(encoding))
        return tmp_path / "db.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "id,ms\n1,2.5\n2,10\n",
        "\ufeffms,id\r\n2.5,1\r\n10,2\r\n",
        "id;MS \n1;2,5\n;\n\n2; 10",
        'id\tms\n"a\tb"\t2.5\n2\t1e1\n',
        "sep=;\nExport of Monday\n\nid;ms;\n1;2.5;\n2;10;\n",
        'note,ms\n"two\nlines, here",2.5\nx,"10"\r',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_times(saved, text):
    assert Samples.read(saved(text), "ms").samples.tolist() == [2.5, 10]


@pytest.mark.parametrize("text", ["2.5\n10\n", "ms\n2.5\n10\n"])
def test_a_single_column_needs_no_name_or_header(saved, text):
    assert Samples.read(saved(text)).samples.tolist() == [2.5, 10]


def test_other_columns_may_be_in_any_code_page(saved):
    assert Samples.read(saved("name,ms\nJosé,3\n", "cp1252"), "ms").mean == 3
    with pytest.raises(InputError, match="save it as CSV in UTF-8"):
        Samples.read(saved("name,ms\nJosé,3\n", "utf-16"), "ms")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("id,ms\n", "no rows of data"),
        ("id,ms\n1,5\n2,\n", "row 3: '' is empty"),
        ("id,ms\n1,5\n\n2,-1\n", "row 4: '-1' is negative"),
        ("id,ms\n1,NaN\n", "row 2: 'NaN' is not a plain number"),
        ("ms\n5\n#N/A\n", "row 3: '#N/A' is not a plain number"),
        ("id,ms\n1,5 ms\n", "row 2: '5 ms' is not a plain number"),
        ("id,ms\n1,00:03:12\n", "row 2: '00:03:12' is not a plain number; convert the column"),
        ("id,ms\n1,2,5\n", "row 2 has more cells than the header"),
        ('id,ms\n1,12\n2,"1,250"\n', "row 3: '1,250' may have a decimal mark or a thousands"),
        ("id;ms\n1;12\n2;1.250\n", "row 3: '1.250' may have a decimal mark or a thousands"),
        ("id,ms\n1,5\nTotal,5\n", "row 3 is a summary"),
        ("id,millis\n1,5\n", "unknown column 'ms'.*id, millis"),
        ("ms,ms\n1,5\n", "two columns named"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row(saved, text, message):
    with pytest.raises(InputError, match=message):
        Samples.read(saved(text), "ms")


def test_dates_become_times_in_the_unit_of_the_network(saved):
    path = saved("time\n2025-03-01T09:01:30Z\n2025-03-01 10:00:00+01:00\n2025-03-01 09:03\n")
    times = Trace.read(path, "time", "minutes").times
    assert (times - times[0]).tolist() == pytest.approx([0, 1.5, 3])
    with pytest.raises(InputError, match="holds dates, so set time_unit"):
        Trace.read(path, "time")


def test_numbers_are_not_offered_as_the_names_of_columns(saved):
    with pytest.raises(InputError, match="row 1 has several numbers and no header"):
        Samples.read(saved("2,5\n3,5\n"))


def log(values):
    return "time\n" + "".join(f"{value}\n" for value in values)


SERIAL = [45678.25, 45678.375, 45678.5]
UNIX = [1_700_000_000 + 2 * n for n in range(12)]
GAPS = np.random.default_rng(0).exponential(2, 500)


@pytest.mark.parametrize(
    ("values", "time_unit", "unit", "message"),
    [
        (SERIAL, "s", None, 'row 2: .45678.25. looks like a spreadsheet.*unit = "d".*unit = "s"'),
        (SERIAL, "", None, "serial date.*set time_unit"),
        (SERIAL, "", "d", "set the network's time_unit"),
        (SERIAL, "s", "weeks", "unit must be"),
        (SERIAL, "s", 86400, "unit must be"),
        (UNIX, "ms", None, 'a Unix time.*add unit = "s"'),
        ([1000 * t for t in UNIX], "s", None, 'a Unix time.*add unit = "ms"'),
        ([*UNIX, 0], "s", None, "row 14: '0' lies decades before"),
        ([20250301093058, 20250301093100], "s", None, "a date without separators"),
        (GAPS, "s", None, "go up and down.*arrival_gaps.*sort the rows"),
        (GAPS**4, "s", None, "go up and down"),
    ],
)
def test_numbers_that_may_mean_something_else_are_refused(saved, values, time_unit, unit, message):
    with pytest.raises(InputError, match=message):
        Trace.read(saved(log(values)), "time", time_unit, unit)


@pytest.mark.parametrize(
    ("values", "time_unit", "unit", "factor"),
    [
        (SERIAL, "h", "days", 24),
        (SERIAL, "days", None, 1),
        (SERIAL, "s", "s", 1),
        (SERIAL, "ticks", "ticks", 1),
        (UNIX, "seconds", None, 1),
        (UNIX, "", None, 1),
        (UNIX, "ms", "s", 1000),
        (np.random.default_rng(0).permutation(UNIX), "s", None, 1),
        (GAPS.cumsum()[::-1], "s", None, 1),
        (GAPS.cumsum() + 10 * GAPS[::-1], "s", None, 1),
    ],
)
def test_timestamps_are_converted_from_their_unit(saved, values, time_unit, unit, factor):
    times = Trace.read(saved(log(values)), "time", time_unit, unit).times
    assert np.diff(times) == pytest.approx(factor * np.diff(np.sort(values)))


@pytest.mark.parametrize(("decimals", "notes"), [(0, 1), (4, 0)])
def test_a_log_that_is_coarser_than_the_services_brings_a_note(decimals, notes):
    trace = Trace((GAPS / 10).cumsum().round(decimals))
    found = single(arrival_rate=trace, service=0.1).solve().assumptions
    assert sum("If the log was rounded" in note for note in found) == notes


def test_a_file_gives_the_unit_beside_the_trace(saved, tmp_path):
    saved(log(SERIAL))
    (tmp_path / "net.toml").write_text(
        'time_unit = "h"\n[stations.db]\nservice = 1.5\n'
        'arrival_rate = { trace = "db.csv", unit = "d" }\n'
    )
    assert Network.read(tmp_path / "net.toml").load == pytest.approx([0.5])


def test_a_path_is_relative_to_the_network_file(saved, tmp_path):
    saved("time,ms\n0,1\n10,3\n")
    (tmp_path / "net.toml").write_text(
        '[stations.db]\narrival_rate = { trace = "db.csv", column = "time" }\n'
        'service = { samples = "db.csv", column = "ms" }\n'
    )
    assert Network.read(tmp_path / "net.toml").load == pytest.approx([0.2])
    saved("time,ms\n0,1\n10,x\n")
    with pytest.raises(InputError, match=r"station 'db': service: .*db\.csv, row 3"):
        Network.read(tmp_path / "net.toml")
