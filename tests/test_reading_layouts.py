"""One market, written in every layout and spelling, reads back as that market."""

import gzip
import lzma
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sb3_semioffline.data.readers import tables
from sb3_semioffline.data.sources import load_prices
from sb3_semioffline.errors import UserError
from sb3_semioffline.zoo.cli import data_command as data

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="vendors' files are not shipped")
pytestmark = pytest.mark.filterwarnings("ignore:The default load_merged_cells")
TICKERS = ["000001", "BRK.B", "LOW", "NA", "OPEN", "TRUE", "茅台"]


def make_market(rng, tickers):
    """Bars by field, with a late listing, a gap and a dividend."""
    dates = pd.bdate_range("2021-01-04", periods=30, name="Date")
    shape = (len(dates), len(tickers))
    close = 10 ** rng.uniform(0, 4, len(tickers)) * np.exp(rng.normal(0, 0.01, shape).cumsum(0))
    close[:4, -1] = close[9, 0] = np.nan
    opens = close * rng.uniform(0.99, 1.01, shape)
    fields = {
        "Open": opens,
        "High": np.maximum(opens, close) * 1.01,
        "Low": np.minimum(opens, close) * 0.99,
        "Close": close,
        "Adj Close": close * np.where(np.arange(len(dates)) < 15, 0.9, 1)[:, None],
        "Volume": rng.integers(1000, 10**7, shape) + 0 * close,
    }
    return {name: pd.DataFrame(values.round(4), dates, tickers) for name, values in fields.items()}


def two_levels(market):
    return pd.concat(market, axis=1, names=["Price", "Ticker"])


def long(market):
    return two_levels(market).stack("Ticker").dropna().reset_index()


def assert_reads_as(prices, market, bars=True):
    close = market["Adj Close"]
    assert prices.tickers == list(close.columns)
    assert list(prices.dates) == list(close.index)
    np.testing.assert_allclose(prices.close, close, rtol=1e-12)
    if bars:
        np.testing.assert_allclose(prices.raw_close, market["Close"], rtol=1e-12)
        np.testing.assert_allclose(prices.volume, market["Volume"], rtol=1e-12)
        for name in ("Open", "High", "Low"):
            expected = market[name] * close / market["Close"]
            np.testing.assert_allclose(getattr(prices, name.lower()), expected, rtol=1e-12)


def write_in_random_style(rng, path, header, body, moneys=("{}", "${}", "{} €")):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    dates = pick(
        *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y%m%d", "%b %d, %Y", "%d-%b-%y", "%Y年%m月%d日"),
        *("%Y-%m-%d 00:00:00+09:00", "%Y-%m-%dT23:59:59.999Z", "%A, %d %B %Y"),
    )
    group, mark = pick(("", "."), (",", "."), ("", ","), (".", ","), ("\u202f", ","), ("'", "."))
    money, empty, separator = pick(*moneys), pick("", "null", "#N/A", "-"), pick(*",;\t|")
    quote_all, pad = pick(True, False), pick("", " ")

    def spell(cell):
        if isinstance(cell, pd.Timestamp):
            cell = cell.strftime(dates)
        elif isinstance(cell, float):
            digits = f"{cell:,.4f}".translate({ord(","): group, ord("."): mark})
            cell = empty if np.isnan(cell) else money.format(digits)
        return f'"{cell}"' if quote_all or separator in cell else cell

    rows = [list(row) for row in body.itertuples(index=False)]
    rows = pick(rows, rows[::-1], [rows[i] for i in rng.permutation(len(rows))], rows + rows[:3])
    lines = [(separator + pad).join(map(spell, row)) for row in [*header, *rows]]
    lines.insert(len(header) + 5, pick("", separator * 2))
    lines = pick([], ["Prices, as of 2024-01-05", ""], ["# Source: a vendor"]) + lines
    lines += pick([], ["", "Downloaded on 01/02/2024"])
    raw = pick("\n", "\r\n", "\r").join(lines).encode(pick("utf-8", "utf-8-sig", "utf-16"))
    path.write_bytes(pick(bytes, gzip.compress, lzma.compress)(raw))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("layout", ["long", "wide", "fields first", "tickers first", "joined", "folder"])
def test_random_layouts_read_back(layout, seed, tmp_path):
    rng = np.random.default_rng([seed, len(layout)])
    market = make_market(rng, sorted(map(str, rng.choice(TICKERS, 3, replace=False))))
    case = [str, str.upper, str.lower][seed % 3]
    path, levels = tmp_path / "prices.csv", two_levels(market)
    fields, tickers = [case(f) for f, _ in levels.columns], [t for _, t in levels.columns]
    if layout == "long":
        body = long(market).sample(frac=1, axis=1, random_state=seed)
        write_in_random_style(rng, path, [map(case, body.columns)], body)
    elif layout == "wide":
        body = market["Adj Close"].reset_index()
        write_in_random_style(rng, path, [body.columns], body)
    elif layout == "folder":
        for ticker, rows in long(market).groupby("Ticker"):
            body = rows.drop(columns="Ticker")
            write_in_random_style(rng, tmp_path / f"{ticker}.csv", [map(case, body.columns)], body, ("{}", "{} €"))
        path = tmp_path
    else:
        header = [["Price", *fields], ["Ticker", *tickers]][:: 1 if layout == "fields first" else -1]
        header += [["Date"] + [""] * len(fields)] * (seed % 2)
        if layout == "joined":
            header = [["Date", *(f"{field}_{ticker}" for field, ticker in zip(fields, tickers, strict=True))]]
        write_in_random_style(rng, path, header, levels.reset_index())
    assert_reads_as(load_prices(path), market, bars=layout != "wide")


@pytest.fixture
def market():
    return make_market(np.random.default_rng(0), ["000001", "NA", "TRUE"])


@pytest.mark.parametrize(
    "shape",
    [
        long,
        two_levels,
        lambda m: two_levels(m).swaplevel(axis=1).sort_index(axis=1),
        lambda m: two_levels(m).reset_index(),
        lambda m: two_levels(m).tz_localize("Asia/Tokyo").tz_convert("UTC"),
        lambda m: two_levels(m).stack("Ticker").rename_axis([None, None]),
        lambda m: long(m).set_index(["Ticker", "Date"]),
        lambda m: long(m).convert_dtypes(dtype_backend="pyarrow"),
        lambda m: long(m).astype(str),
    ],
)
def test_dataframes(market, shape):
    frame = shape(market)
    before = frame.copy()
    assert_reads_as(load_prices(frame), market)
    pd.testing.assert_frame_equal(frame, before)


def test_parquet_excel_and_zip(market, tmp_path):
    long(market).to_parquet(tmp_path / "long.parquet")
    two_levels(market).to_excel(tmp_path / "merged.xlsx")
    with (
        pd.ExcelWriter(tmp_path / "sheets.xlsx") as book,
        zipfile.ZipFile(tmp_path / "all.zip", "w") as packed,
    ):
        pd.DataFrame({"About": ["Prices from a vendor"]}).to_excel(book, sheet_name="Notes")
        packed.writestr("README.txt", "Prices from a vendor")
        for ticker, rows in long(market).set_index("Date").groupby("Ticker"):
            rows.drop(columns="Ticker").to_excel(book, sheet_name=ticker)
            packed.writestr(f"daily/{ticker}.csv", rows.drop(columns="Ticker").to_csv())
    digests = set()
    for path in tmp_path.iterdir():
        assert_reads_as(prices := load_prices(path), market)
        digests.add(prices.digest())
    assert len(digests) == 1


def read(tmp_path, text, encoding="utf-8", **options):
    (path := tmp_path / "X.csv").write_bytes(text.encode(encoding))
    return load_prices(path, **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("timestamp,1. open,4. close,6. volume\n2024-01-15,2,1.5,9\n2024-01-16,2,1.6,9", {}),
        ("Datum;Schluss (EUR);Stücke\n15.01.2024;1,5;1.200\n16.01.2024;1,6;987", {"encoding": "cp1252"}),
        (
            "日期,股票代码,名称,收盘价\n2024/1/16,'X,贵州茅台,1.6\n2024/1/15,'X,贵州茅台,1.5",
            {"encoding": "gbk"},
        ),
        ("Security,X\nStart Date,1/15/2024\n\nDate,PX_LAST\n1/15/2024,1.5\n1/16/2024 4:00 PM,1.6", {}),
        (",X\n,Last Price\nDates,PX_LAST\n1/15/24,1.5\n1/16/24,1.6", {}),
        ('"X.Close" "X.Adjusted"\n"2024-01-15" 3 1.5\n"2024-01-16" 3.2 1.6', {}),
        ("t,o,h,l,c,v\n1705294800000,1,2,1,1.5,9\n1705381200000,1,2,1,1.6,9", {}),
        ("Prices, daily\nDate|X\nJan 15, 2024|1.5\nJan 16, 2024|1.6", {}),
        ("Date,X\n45306,1.5\n45307,1.6", {}),
        ("Date,X\n2024-01-14 15:00:00+00:00,1.5\n2024-01-15 15:00:00+00:00,1.6", {}),
        ("code,date,close\nX,20240115,1.5\nx,20240116,1.6\nTotal,40480231,3.1", {}),
        ('Date,Open,Close*\n"Jan 16, 2024",2,1.6\n"Jan 16, 2024",0.2 Dividend,\n"Jan 15, 2024",2,1.5\n', {}),
        ("2024.01.15,00:00,9,1.5\n2024.01.16,00:00,9,1.6", {"columns": {"date": 1, "close": 4}}),
        ("Tag,Firma,Preis\n2024-01-15,X,1.5\n2024-01-16,X,1.6", {"columns": ["ticker=Firma", "close=preis"]}),
        ("Date;X\n2024-01-15;1,500\n2024-01-16;1,600", {"decimal": ","}),
        ("Date,X\n2024-15-01,1.5\n2024-16-01,1.6", {"date_format": "%Y-%d-%m"}),
    ],
)
def test_vendors_habits(text, options, tmp_path):
    close = read(tmp_path, text, **options).close
    assert close.to_dict() == {"X": {pd.Timestamp("2024-01-15"): 1.5, pd.Timestamp("2024-01-16"): 1.6}}


def test_volumes_with_suffixes_and_extra_columns(tmp_path):
    rows = ["2024-01-15,1,1.5K,4.5%,ok", "2024-01-16,1,2.25M,-1%,ok", "2024-01-17,1,3B,oops,ok"]
    prices = read(tmp_path, "\n".join(["Date,Price,Vol.,Change,Remark", *rows]))
    assert prices.volume["X"].tolist() == [1500, 2_250_000, 3e9]
    assert list(prices.extras) == ["Change"]
    np.testing.assert_allclose(prices.extras["Change"]["X"], [0.045, -0.01, np.nan])


def test_tickers_that_look_like_column_names(tmp_path):
    prices = read(tmp_path, "Date,OPEN,LOW,NAV,COIN,DAY\n2024-01-15,1,2,3,4,5")
    assert prices.close.iloc[0].to_dict() == {"COIN": 4, "DAY": 5, "LOW": 2, "NAV": 3, "OPEN": 1}


@pytest.mark.parametrize(("date_format", "last"), [("%d/%m/%Y", "2024-03-01"), ("%m/%d/%Y", "2024-01-03")])
def test_date_format_settles_day_and_month(date_format, last, tmp_path):
    text = "Date,Close\n01/02/2024,1\n01/03/2024,1.1"
    with pytest.raises(UserError, match=f"cannot be told apart.*--date-format {date_format}"):
        read(tmp_path, text)
    assert read(tmp_path, text, date_format=date_format).dates[-1] == pd.Timestamp(last)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("Date,Close\n", "no rows"),
        ("A,B\n1,2\n3,4", "no column of dates"),
        ("2024-01-15,1,2\n2024-01-16,1,2", "no column names.*--columns"),
        ("Date,Open,High,Low,Koniec\n2024-01-15,1,2,1,1.5", "--columns close=NAME"),
        ("Date,Ticker,Score\n2024-01-15,A,1", "--columns close=Score ticker=Ticker"),
        ("Date;X\n2024-01-15;1,234\n2024-01-16;1,236", "1,234 can be a fraction or thousands.*--decimal"),
        ("Date,X\n2024-01-15,1\n2024-01-16,about 2", "X on 2024-01-16 is 'about 2'"),
        ("Date,X\n2024-01-15,1\n2024-13-45,1\n2024-01-17,1", "cannot read '2024-13-45' as a date"),
        ("Date,X,Y\n2024-01-15,ð§1.5,2", "X on 2024-01-15 .*not a number.*CSV UTF-8"),
        ("Date,X\n2024-13-45,1\n2024-01-17,1", "cannot read '2024-13-45' as a date"),
        ("Date,X\n2024-12-01,1\n15/01/2024,1\n16/01/2024,1", "mixes dates"),
        ("Date,Open,Close\n2024-01-15,999,999.5\n2024-01-16,1,000.5,1,001.5", "more cells.*2024-01-16"),
        ("Date,Close,Volume\n2024-01-15,123,9\n2024-01-16,124,9\n2024-01-17,12", "cut off"),
        ("Date,A,Date,B\n2024-01-15,1,2024-01-16,2", "two columns named 'Date'"),
        ("Date,Ticker,Close\n2024-01-15,A,1\n2024-01-16,,1", "no ticker on 2024-01-16"),
        ("Date,A,cash\n2024-01-15,1,1", "'cash' is a reserved name"),
    ],
)
def test_refusals_name_the_file_and_the_cause(text, message, tmp_path):
    with pytest.raises(UserError, match=rf"X\.csv.*{message}"):
        read(tmp_path, text)


def test_bars_under_unknown_names_are_not_taken_for_assets(market):
    bars = two_levels(market).xs("NA", axis=1, level="Ticker").drop(columns="Adj Close")
    bars.columns = ["Avaus", "Ylin", "Alin", "Päätös", "Vaihto"]
    with pytest.raises(UserError, match="--columns open=Avaus high=Ylin low=Alin 'close=Päätös' volume=Vaihto"):
        load_prices(bars)
    np.testing.assert_allclose(load_prices(bars, columns="close=Päätös").close["ASSET"], bars["Päätös"])


@pytest.mark.parametrize("unit", tables.LIMITS)
def test_limits(unit, market, tmp_path, monkeypatch):
    long(market).to_csv(path := tmp_path / "prices.csv.gz")
    limit = path.stat().st_size + 1 if unit == "bytes" else 2
    monkeypatch.setitem(tables.LIMITS, unit, limit)
    with pytest.raises(UserError, match=f"over the limit of {limit:,} {unit}"):
        load_prices(path)


def test_missing_and_damaged_files(tmp_path):
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(b"Date,X\n2024-01-15,1\n" * 99)[:40])
    (tmp_path / "cut.xlsx").write_bytes(b"PK\x03\x04 and no more")
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    for name in ("absent.csv", "cut.csv.gz", "cut.xlsx", "cut.parquet"):
        with pytest.raises(UserError, match=f"cannot read .*{name}"):
            load_prices(tmp_path / name)


def test_data_command_reports_and_writes_a_file_that_reads_back(tmp_path, capsys):
    market = make_market(np.random.default_rng(1), ["000001", "=CMD()", "NA"])
    long(market).to_csv(path := tmp_path / "in.csv", index=False)
    data.run(str(path), str(out := tmp_path / "clean.csv"))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert f"{path}: 3 assets, 30 days from 2021-01-04 to 2021-02-12" in lines
    assert any(line.startswith("000001 2021-01-04 2021-02-12 29 1 ") for line in lines)
    assert any(line.startswith("NA 2021-01-08 2021-02-12 26 0 ") for line in lines)
    assert any(line.startswith("Adjusted all prices") for line in lines)
    assert out.read_text().startswith("date,ticker,open,high,low,close,volume\n2021-01-04,000001,")
    assert ",'=CMD()," in out.read_text()
    first, again = load_prices(path), load_prices(out)
    for field in data.CLEAN_FIELDS:
        pd.testing.assert_frame_equal(getattr(again, field), getattr(first, field), rtol=1e-14)


def test_data_command_never_writes_over_or_among_its_inputs(market, tmp_path, monkeypatch):
    folder = tmp_path / "prices"
    folder.mkdir()
    prices = folder / "crypto.csv.gz"
    index = folder / "crypto_index.csv"
    long(market).to_csv(prices, index=False)
    market["Close"]["NA"].to_csv(index)
    (tmp_path / "link.csv").symlink_to(prices)
    (tmp_path / "hard.csv").hardlink_to(prices)
    monkeypatch.setenv("SB3_SEMIOFFLINE_DATA", str(folder))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    same_file = [prices, tmp_path / "link.csv", tmp_path / "hard.csv"]
    refused = {
        prices: same_file,
        folder: [*same_file, folder / "new.csv", folder / "below" / "new.csv"],
        "Crypto-v0": [*same_file, index, folder / "crypto.csv"],
    }
    for source, outs in refused.items():
        for out in outs:
            with pytest.raises(UserError, match="choose another --out"):
                data.run(str(source), str(out))
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    data.run("Crypto-v0", str(folder / "clean.csv"))
    assert load_prices(folder / "clean.csv").tickers == ["000001", "NA", "TRUE"]


@pytest.mark.parametrize("layout", ["long", "two levels", "wide", "parquet", "undecided decimal"])
def test_codes_stay_text_when_all_are_numeric(layout, tmp_path):
    market = make_market(np.random.default_rng(0), ["000660", "005930"])
    path = tmp_path / "prices"
    if layout == "long":
        long(market).to_csv(path, index=False)
    elif layout == "two levels":
        two_levels(market).to_csv(path)
    elif layout == "wide":
        market["Close"].to_csv(path)
    elif layout == "parquet":
        long(market).to_parquet(path)
    else:
        rows = [f"{day:%Y-%m-%d};000660;1,234" for day in pd.bdate_range("2020-01-01", periods=70)]
        path.write_text("\n".join(["date;code;close", *rows, "2020-01-01;005930;1,5"]))
    assert load_prices(path).tickers == ["000660", "005930"]


def test_a_code_matches_with_or_without_its_zeros():
    as_text = long(make_market(np.random.default_rng(0), ["000660", "005930"]))
    as_numbers = as_text.astype({"Ticker": int})
    assert load_prices(as_numbers).tickers == ["5930", "660"]
    expected = load_prices(as_text).close["005930"]
    assert load_prices(as_numbers, tickers="005930").close["005930"].equals(expected.dropna())
    assert load_prices(as_text).select(["5930"]).close["5930"].equals(expected)


@pytest.mark.parametrize(
    ("zone", "week"), [("Asia/Riyadh", "Sun Mon Tue Wed Thu"), ("Asia/Tokyo", "Mon Tue Wed Thu Fri")]
)
def test_a_local_midnight_written_in_utc_keeps_its_day(zone, week):
    days = pd.bdate_range("2024-01-01", periods=15, freq="C", weekmask=week)
    close = pd.DataFrame({"X": 10.0}, days.tz_localize(zone).tz_convert("UTC"))
    assert list(load_prices(close).dates) == list(days)


def test_a_csv_needs_no_heavy_or_optional_library():
    code = """
import sys
sys.modules["pyarrow"] = None
from sb3_semioffline.data.sources import load_prices
print(load_prices(None, "Trading-v0").tickers, {"torch", "skfolio", "yfinance"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "['JPM'] set()"


@needs_shared
def test_real_vendors_files():
    for row in pd.read_csv(SHARED / "layouts" / "expected.tsv", sep="\t").itertuples():
        columns = "date=1,close=6" if row.file == "metatrader4.csv" else None
        prices = load_prices(SHARED / "layouts" / row.file, columns=columns)
        close = prices.close["AAPL" if "AAPL" in prices.tickers else prices.tickers[0]].dropna()
        found = (len(prices.tickers), len(close), *close.index[[0, -1]].strftime("%Y-%m-%d"))
        assert found == (row.tickers, row.days, row.first_date, row.last_date), row.file
        assert close.iloc[-1] == pytest.approx(row.last_adjusted_close, rel=1e-5), row.file
        if row.file == "finrl_long.csv":
            assert prices.open is prices.high is prices.low is None


def test_a_short_file_in_utf_8_keeps_its_accents(tmp_path):
    rows = "".join(f"2024-01-0{day},Nië Vésô-Goçsürö,{10 + day}\n" for day in range(2, 6))
    (path := tmp_path / "prices.csv").write_text(f"date,ticker,close\n{rows}", "utf-8")
    assert load_prices(path).tickers == ["Nië Vésô-Goçsürö"]
