"""How rows of prices relate to the passing of time."""

import pandas as pd

# The lengths of windows, in rows.
MONTH = 21
QUARTER = 63
YEAR = 252

CALENDAR_YEAR = pd.Timedelta(days=365.25)
# Over fewer rows, one weekend or holiday more or less would decide the length of the year.
MIN_COUNTED_ROWS = 28


def rows_a_year(dates: pd.DatetimeIndex, days: range) -> float:
    """
    The rows in a year, counted over ``days``, so that annual figures agree with the time that passed.

    It is about 252 for US stocks, 243 for China's and 365 for coins, and in between where calendars mix.
    """
    first = max(min(days.start, days.stop - MIN_COUNTED_ROWS), 0)
    last = days.stop - 1
    years = (dates[last] - dates[first]) / CALENDAR_YEAR
    return (last - first) / years
