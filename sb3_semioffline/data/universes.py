"""The SC-MDP paper's three markets. Each list dates from the end of its period: all are survivors."""

from dataclasses import dataclass

NASDAQ = """
AAPL ABNB ADBE ADI ADP ADSK AEP ALGN AMAT AMD AMGN AMZN ANSS ASML AVGO AZN BIDU BIIB BKNG CDNS CDW CHKP CHTR
CMCSA COST CPRT CRWD CSCO CSX CTAS CTSH DDOG DLTR DOCU DXCM EA EBAY EXC FAST FI FOX FOXA FTNT GILD GOOG
GOOGL HON IDXX ILMN INCY INTC INTU ISRG JD KDP KHC KLAC LCID LRCX LULU MAR MCHP MDLZ MELI META MNST MRNA
MRVL MSFT MTCH MU NFLX NTES NVDA NXPI ODFL OKTA ORLY PANW PAYX PCAR PDD PEP PTON PYPL QCOM REGN ROST SBUX
SIRI SNPS SPLK SWKS TCOM TEAM TMUS TSLA TXN VRSK VRSN VRTX WBA WDAY XEL ZM ZS
"""
CSI300 = """
000001.SZ 000002.SZ 000063.SZ 000100.SZ 000166.SZ 000338.SZ 000538.SZ 000568.SZ 000625.SZ 000651.SZ
000661.SZ 000725.SZ 000776.SZ 000858.SZ 000895.SZ 002001.SZ 002027.SZ 002049.SZ 002050.SZ 002129.SZ
002142.SZ 002179.SZ 002230.SZ 002241.SZ 002271.SZ 002304.SZ 002311.SZ 002352.SZ 002371.SZ 300014.SZ
300015.SZ 300059.SZ 600000.SS 600009.SS 600016.SS 600019.SS 600028.SS 600030.SS 600031.SS 600036.SS
600048.SS 600050.SS 600104.SS 600111.SS 600132.SS 600196.SS 600276.SS 600309.SS 600346.SS 600406.SS
600426.SS 600436.SS 600438.SS 600519.SS 600570.SS 600584.SS 600585.SS 600588.SS 600660.SS 600690.SS
600703.SS 600745.SS 600763.SS 600809.SS 600837.SS 600887.SS 600893.SS 600900.SS 600999.SS 601009.SS
601088.SS 601166.SS 601169.SS 601318.SS 601328.SS 601390.SS 601398.SS 601601.SS 601628.SS 601668.SS
601688.SS 601766.SS 601857.SS 601888.SS 601899.SS 601919.SS 601939.SS 601988.SS
"""
CRYPTO = """
ADA-USD BAT-USD BCH-USD BNB-USD BTC-USD BTG-USD DASH-USD DCR-USD DGB-USD DOGE-USD EOS-USD ETC-USD ETH-USD
LINK-USD LTC-USD MANA-USD MKR-USD NEO-USD QTUM-USD TRX-USD WAVES-USD XEM-USD XLM-USD XMR-USD XRP-USD XTZ-USD
ZEC-USD
"""


@dataclass(frozen=True)
class Universe:
    """
    A market's members and dates.

    :param name: The stem of its files in the folder that ``SB3_SEMIOFFLINE_DATA`` names
    :param tickers: In Yahoo's spelling, as is ``index``. One that has since been renamed keeps its old symbol
    :param history_start: The first day to fetch, which leaves room for the features' warm-up
    :param start: The first day to train on; None for the first day after the warm-up
    :param end: The last day of the test
    :param coverage: The share of the days before the test on which an asset must have a price
    """

    name: str
    tickers: tuple[str, ...]
    index: str
    history_start: str
    start: str | None
    test_start: str
    end: str
    coverage: float


UNIVERSES = {
    "Nasdaq-v0": Universe(
        name="nasdaq100",
        tickers=tuple(NASDAQ.split()),
        index="^NDX",
        history_start="2010-01-01",
        start="2011-01-17",
        test_start="2019-01-02",
        end="2021-12-30",
        coverage=0.98,
    ),
    "Csi300-v0": Universe(
        name="csi300",
        tickers=tuple(CSI300.split()),
        index="000300.SS",
        history_start="2010-01-01",
        start="2011-01-17",
        test_start="2019-01-02",
        end="2021-12-30",
        coverage=0.8,  # suspended days are absent rows, so only 50 of the 88 would pass 98%
    ),
    "Crypto-v0": Universe(
        name="crypto",
        tickers=tuple(CRYPTO.split()),
        index="BTC-USD",
        history_start="2017-11-01",
        start=None,
        test_start="2021-08-17",
        end="2022-05-01",
        coverage=0.98,
    ),
}
