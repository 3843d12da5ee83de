import pandas as pd
import pytest

from sb3_semioffline.data.readers.holdings import read_holdings
from sb3_semioffline.errors import UserError

UNIVERSE = ["000001", "AAPL", "NA"]
EXPECTED = ({"AAPL": 1200, "NA": 0.5, "000001": 100}, 12500.75)


def read(tmp_path, text, tickers=UNIVERSE, **options):
    (path := tmp_path / "held.csv").write_text(text, "utf-8")
    return read_holdings(path, tickers, **options)[:2]


@pytest.mark.parametrize(
    "text",
    [
        "ticker,shares\nAAPL,1200\nNA,0.5\n000001,100\ncash,12500.75\n",
        "ticker,shares\nAAPL,1200\nNA,0.5\n000001,100\ncash,€12500.75\n",
        "AAPL,1200\nNA,.5\n000001,100\nCASH,12500.75",
        "\ufeffMy account\n\nQuantity;Symbol\n1.200;aapl \n0,5;NA\n;\n100;'000001\n12.500,75 €;Cash\n",
        'Symbol,Name,Qty\nAAPL,"Apple, Inc.","1,200"\nNA,,0.5\n000001,,100\ncash,,"$12,500.75"\nTotal,,9\n',
        ",shares\nAAPL,1200\nNA,0.5\n000001,100\ncash,12500.75\nFigures are as of the last close\n",
    ],
)
def test_files_as_people_write_them(text, tmp_path):
    assert read(tmp_path, text) == EXPECTED


@pytest.mark.filterwarnings("ignore:The default load_merged_cells")
def test_mappings_dataframes_and_workbooks(tmp_path):
    mapping = EXPECTED[0] | {"cash": EXPECTED[1]}
    frame = pd.DataFrame(mapping.items(), columns=["ticker", "shares"])
    with pd.ExcelWriter(path := tmp_path / "held.xlsx") as book:
        pd.DataFrame({"About": ["My account"]}).to_excel(book, sheet_name="Notes", index=False)
        frame.to_excel(book, sheet_name="Positions", index=False)
    for holdings in (mapping, pd.Series(mapping), frame, frame.set_index("ticker"), path):
        assert read_holdings(holdings)[:2] == EXPECTED


@pytest.mark.parametrize("code", ["005930", "5930", "5930.0"])
@pytest.mark.parametrize("in_universe", ["005930", "5930"])
def test_a_numeric_code_is_the_universes_however_it_is_padded(code, in_universe, tmp_path):
    universe = ["000660", in_universe]
    assert read(tmp_path, f"ticker,shares\n{code},7\ncash,5", universe) == ({in_universe: 7}, 5)
    assert read_holdings({5930: 7, "cash": 5}, universe)[:2] == ({in_universe: 7}, 5)


def test_cash_in_capitals_is_a_ticker_where_the_universe_has_it(tmp_path):
    assert read(tmp_path, "ticker,shares\nCASH,3\ncash,5", ["CASH"]) == ({"CASH": 3}, 5)
    with pytest.raises(UserError, match=r"no row for cash.*CASH in capitals"):
        read(tmp_path, "ticker,shares\nCASH,3", ["CASH"])


def test_decimal_settles_a_doubtful_number(tmp_path):
    text = "ticker;shares\nAAPL;1,200\ncash;5"
    with pytest.raises(UserError, match="--decimal"):
        read(tmp_path, text)
    assert read(tmp_path, text, decimal=",") == ({"AAPL": 1.2}, 5)
    assert read(tmp_path, text, decimal=".") == ({"AAPL": 1200}, 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "columns ticker,shares"),
        ("ticker,weight\nAAPL,0.5\ncash,0.5", "columns ticker,shares"),
        ("ticker,shares\nAAPL,1", "no row for cash"),
        ("ticker,shares\nAAPL,-1\ncash,5", "AAPL is '-1'"),
        ("ticker,shares\nAAPL,1\ncash,(5)", r"cash is '\(5\)'"),
        ("ticker,shares\nAAPL,\ncash,5", "AAPL is empty"),
        ("ticker,shares\nAAPL,inf\ncash,5", "AAPL is 'inf'"),
        ("ticker,shares\nAAPL,40%\ncash,60%", "AAPL is '40%'"),
        ("ticker,shares\nAAPL,1\naapl,2\ncash,5", "more than one row for AAPL"),
        ("ticker,shares\nAAPL,1,200\ncash,5", "AAPL has too many cells"),
        ("ticker,shares\n\x1b[32mAAPL,7\ncash,5", "control characters"),
    ],
)
def test_refusals(text, message, tmp_path):
    with pytest.raises(UserError, match=rf"held\.csv.*{message}"):
        read(tmp_path, text)


EXPORT = """"Positions for account Individual as of 04:00 PM ET, 2024/03/01"

"Symbol","Description","Qty (Quantity)","Price","Mkt Val (Market Value)",
"AAPL","APPLE INC","1,200","$180.00","$216,000.00",
"NA","NANO LABS","0.5","$2.00","$1.00",
"AAPL 01/17/2025 150.00 C","CALL","-1","$3.00","-$300.00",
"Pending Activity","--","--","--","$5.00",
"Cash & Cash Investments","--","--","--","$12,500.75",
"Account Total","--","--","--","$228,206.75",

"Trade Date","Action","Symbol","Quantity","Price","Fees","Amount"
"03/01/2024","Buy","AAPL","10","$180.00","","-$1,800.00"
"""


def test_a_brokers_export(tmp_path):
    (path := tmp_path / "export.csv").write_text(EXPORT)
    held = read_holdings(path, UNIVERSE)
    assert held[:2] == ({"AAPL": 1200, "NA": 0.5, "AAPL 01/17/2025 150.00 C": -1}, 12500.75)
    assert held.notes == ["Skipped rows without a symbol or a quantity: Pending Activity."]
    with pytest.raises(UserError, match="leave out either that or --cash"):
        read_holdings(path, UNIVERSE, cash=5)


def test_cash_comes_from_the_option_or_from_a_row_after_any_table(tmp_path):
    without_cash = EXPORT.replace("Cash & Cash Investments", "Sweep")
    assert read(tmp_path, without_cash, cash=7)[1] == read(tmp_path, without_cash + "cash,7\n")[1] == 7
    with pytest.raises(UserError, match="--cash"):
        read(tmp_path, without_cash)
    with pytest.raises(UserError, match="not negative"):
        read(tmp_path, without_cash, cash=-1)


@pytest.mark.parametrize(
    ("held", "universe"),
    [
        ("BRK.B", ["BRK-B", "A"]),
        ("BRK/B", ["BRK-B", "BRK-A"]),
        ("brk b", ["BRK.B"]),
        ("TCS", ["TCS.NS", "INFY.NS"]),
        ("NSE:TCS", ["TCS.NS", "INFY.NS"]),
        ("BTC", ["BTC-USD", "ETH-USD"]),
        ("600519", ["600519.SS", "000001.SZ"]),
    ],
)
def test_another_spelling_is_matched(held, universe):
    assert read_holdings({held: 3, "cash": 1}, universe).shares == {universe[0]: 3}


@pytest.mark.parametrize(
    ("held", "universe"),
    [
        ("INFY", ["INFY.NS", "AAPL"]),
        ("TCS.BO", ["TCS.NS"]),
        ("AAPL.US", ["AAPL"]),
        ("AAPL US Equity", ["AAPL"]),
        ("NASDAQ:AAPL", ["AAPL"]),
        ("BRKB", ["BRK-B"]),
        ("BRK.A", ["BRK-B"]),
        ("BTC", ["BTCUSDT", "AAPL"]),
    ],
)
def test_a_lookalike_is_never_bought_again(held, universe):
    with pytest.raises(UserError, match=f"add the row {universe[0]},0"):
        read_holdings({held: 3, "cash": 1}, universe)
    assert read_holdings({held: 3, universe[0]: 0, "cash": 1}, universe).shares == {held: 3, universe[0]: 0}


def test_a_country_after_a_colon_is_not_taken_for_the_symbol():
    with pytest.raises(UserError, match="has JPM:US, and the universe has JPM"):
        read_holdings({"JPM:US": 50, "cash": 1}, ["JPM", "KO"])
