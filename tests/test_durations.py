from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wakeful.clock import iso
from wakeful.durations import LONGEST, MINUTE, format_duration, parse_duration, parse_time
from wakeful.errors import InvalidInput


@pytest.mark.parametrize(
    "written",
    ["90m", "1h30m", "1H 30M", "1.5h", "1 Hour and 30 Minutes", " 5400 s ", timedelta(minutes=90)],
)
def test_ordinary_spellings_give_the_same_length(written):
    assert parse_duration(written) == 90 * MINUTE


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        (30, 'has no unit; write "30s" or "30m"'),
        ("1M", "minutes or months"),
        ("1,5h", "is not a duration"),
        ("1h30", "is not a duration"),
        ("-5m", "is not a duration"),
        ("1 month", "is not a duration"),
        ("", "is not a duration"),
        (True, "is not a duration"),
        ("99999 days", "100 years"),
        (timedelta(seconds=-1), "between zero"),
    ],
)
def test_an_unclear_duration_is_refused(written, advice):
    with pytest.raises(InvalidInput, match=advice):
        parse_duration(written)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, LONGEST))
def test_a_formatted_duration_reads_back_exactly(length):
    assert parse_duration(format_duration(length)) == length


@pytest.mark.parametrize(
    "written",
    [
        "2027-01-05T09:00Z",
        "2027-01-05t09:00:00.000z",
        "2027-01-05 09:00 UTC",
        "2027-1-5 9:00",
        "2027/01/05 09:00",
        "2027-01-05 10:00 +01:00",
        "20270105T090000Z",
        datetime(2027, 1, 5, 9, tzinfo=UTC),
    ],
)
def test_ordinary_spellings_give_the_same_time(written):
    assert iso(parse_time(written)) == "2027-01-05T09:00:00Z"


def test_a_time_without_an_offset_is_in_the_given_zone():
    tokyo = ZoneInfo("Asia/Tokyo")
    assert iso(parse_time(date(2027, 1, 5), tokyo)) == "2027-01-04T15:00:00Z"
    assert iso(parse_time("2027-01-05T00:00Z", tokyo)) == "2027-01-05T00:00:00Z"


@pytest.mark.parametrize(
    "written",
    ["01/02/2027", "09:00", "2027-02-30", "2027-01-05 9:00 PM", "2027-01-05+02:00", "1969-12-31"],
)
def test_an_ambiguous_or_impossible_time_is_refused(written):
    with pytest.raises(InvalidInput, match="time"):
        parse_time(written)
