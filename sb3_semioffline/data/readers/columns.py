"""The one table of column names, and what a row of names says about its columns."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

from sb3_semioffline.data.options import listing
from sb3_semioffline.errors import UserError

# By role, the best name first. They are in lower case, without accents, spaces or punctuation.
NAMES = {
    "date": """date tradedate tradingdate tradingday pricedate datadate dlycaldt dates datetime timeopen
        opentime timestamp time day dt dtyyyymmdd gmttime localtime snappedat asofdate period datum data
        date1 fecha дата 日期 交易日期 交易日 时间 日付 날짜 일자 unix""",
    "ticker": """ticker tic symbol tickersymbol tickers symbols tscode stockcode code secid ric instrument
        asset stock security pair coin sym permno isin wkn simbolo symbole тикер 股票代码 证券代码 代码
        銘柄コード コード 종목코드 orderbookid assetid stockid name company id level1 variable 名称""",
    "adj_close": """adjclose adjustedclose closeadj closeadjusted adjusted adjcloseprice adjustedcloseprice
        adjcp totalreturnindex totreturnindexgrossdvds
        adjustedclosingprice adjprice adjustedprice adjustmentclose closeqfq closehfq 复权收盘价
        后复权收盘价 前复权收盘价 調整後終値 수정종가""",
    "close": """close closeprice closingprice closing closelast priceclose pxlast lastprice dlyclose prccd
        prc dlyprc closeusd unadjustedclose settle schluss schlusskurs cloture fermeture dernier cierre
        ultimo fechamento chiusura slot slotkoers zamkniecie zuletzt закрытие 收盘 收盘价 收盤價 終値 종가
        last price priceusd value nav kurs цена 单位净值""",
    "open": """open openprice openingprice opening priceopen pxopen prcod openprc adjopen eroffnung erster
        eroffnungskurs ouverture ouv apertura abertura otwarcie открытие откр 开盘 开盘价 開盤價 始値 시가""",
    "high": """high highprice highest pricehigh pxhigh prchd adjhigh max hoch tageshoch haut plushaut maximo
        maxima massimo najwyzszy максимум макс 最高 最高价 最高價 高値 고가""",
    "low": """low lowprice lowest pricelow pxlow prcld adjlow min tief tagestief bas plusbas minimo minima
        najnizszy минимум мин 最低 最低价 最低價 安値 저가""",
    "volume": """volume vol totalvolume pxvolume tradedvolume sharestraded totaltradedquantity tottrdqty
        ttltrdqnty tickvol tickvolume
        cshtrd adjvolume volumefrom stuecke stucke volumen volumi wolumen объем 成交量 出来高 거래량""",
}
HOLDING_NAMES = {
    "ticker": NAMES["ticker"],
    "shares": """shares quantity qty sharesheld numberofshares units position holding holdings stuck anzahl
        持仓数量 数量 股数""",
}
TRANSACTION_NAMES = "transactiontype settlementdate settledate action buysell side"
VALUE_NAMES = "marketvalue mktval currentvalue totalvalue value curval amount"
RATE_NAMES = "rate cashrate riskfree rf yield interest interestrate value close"
MEMBER_NAMES = {
    "ticker": NAMES["ticker"],
    "start": "start startdate from fromdate begin added dateadded indate entry mbrstartdt 纳入日期",
    "end": "end enddate to todate thru until removed dateremoved outdate exit ending mbrenddt 剔除日期",
}
CURRENCY_NAMES = """currency currencycode pricecurrency quotecurrency tradingcurrency ccy cur curr crncy curcd curcdd
    wahrung waehrung devise moneda moeda divisa valuta waluta валюта 币种 货币 通貨 통화"""
SPLIT_NAMES = "stocksplits splits split splitratio splitfactor splitcoefficient"
DIVIDEND_NAMES = "dividends dividend dividendamount divcash exdividend"
PREVIOUS_CLOSE_NAMES = "preclose prevclose previousclose prevclosingprice prvsclsgpric 前收盘 前收盘价 昨收 昨收价"
RETURN_NAMES = """totalreturn totret ret dlyret mthret trt1m return returns dailyreturn pctchg pctchange changepct
    涨跌幅"""
PLAIN_FACTOR_NAMES = "factor"
# Factors that adjust a close, by the power to which they multiply it. Each group covers events of its own.
FACTOR_NAMES = {
    "ajexdi ajexm cfacpr dlycumfacpr": (-1,),
    "trfd trfm": (1,),
    "adjfactor adjustfactor adjustmentfactor cumadjfactor 复权因子": (1,),
    PLAIN_FACTOR_NAMES: (1, -1),
}
ADJUSTMENT_NAMES = " ".join([PREVIOUS_CLOSE_NAMES, RETURN_NAMES, *FACTOR_NAMES, SPLIT_NAMES, DIVIDEND_NAMES])
PERMANENT_ID_NAMES = "permno lpermno permaticker figi compositefigi securityid"
SIGNED_CLOSE_NAMES = "prc dlyprc mthprc"  # a minus marks the midpoint of bid and ask, and 0 a missing price
TIME_NAMES = "time hour uhrzeit heure hora 时间 время"
PUBLISHED_NAMES = "rdq publicdate published publicationdate releasedate filingdate filed datekey anndate 公告日期"
# Indices of volatility and interest rates. They stand among prices, and cannot be bought.
MARKET_SERIES_NAMES = """vix vixcls vix3m vvix vxn vxo vdax vstoxx v2x vhsi indiavix ovx gvz irx fvx tnx tyx
    dff fedfunds sofr dtb3 dgs1 dgs2 dgs5 dgs10 dgs30 t10y2y t10y3m"""
TOTAL = re.compile(r"(grand |account )?totals?:?|sum|合计", re.IGNORECASE)
BARS = ("open", "high", "low", "volume")
FIELDS = ("adj_close", "close", *BARS)
# Polygon's and Alpaca's names. They count only when o, h, l and c are all there, as each is also a ticker.
LETTERS = {"date": "t", "open": "o", "high": "h", "low": "l", "close": "c", "volume": "v"}
# In capitals, these are as likely to be tickers in a table of closes.
ALSO_TICKERS = ("last", "price", "value", "nav", "slot", "kurs", "coin", "pair", "sym", "ric", "id", "open", "low")
AFFIXES = re.compile(
    r"""
    ^\d+[a-z]?\.[ ]                     # 4. Close
    | (?<=.)[(\[].*[)\]]                # Close (USD)
    | ,?[ ](in[ ])?(USD|EUR|GBP)$       # Close in EUR
    | (?<=^Volume)[ ][A-Z]+$            # Volume BTC
    """,
    re.VERBOSE,
)
WORD_BREAK = re.compile(r"[ _.,:|/-]+|(?<=[a-z])(?=[A-Z])")


def _key(name: str) -> str:
    """A name as the tables above spell it."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


@lru_cache
def _ranks(known: str) -> dict[str, int]:
    return {_key(name): rank for rank, name in enumerate(known.split())}


@lru_cache(maxsize=50_000)
def _keys(name: str) -> tuple[str, str]:
    """The key of the name as it is, and without its number or unit."""
    return _key(name), _key(AFFIXES.sub("", name))


def candidates(names: Sequence[str], known: str) -> list[int]:
    """The positions of the ``names`` that are among the ``known`` words, the best first."""
    ranks = _ranks(known)
    ranked = sorted((ranks[key], i) for i, name in enumerate(names) for key in _keys(name) if key in ranks)
    return list(dict.fromkeys(i for _, i in ranked))


def is_named(name: str, known: str) -> bool:
    """Whether the name is one of the ``known`` words."""
    return bool(candidates([name], known))


def field_of(name: str) -> str | None:
    """The field, such as "close", that a column of this name holds."""
    return next((field for field in FIELDS if is_named(name, NAMES[field])), None)


def position(names: Sequence[str], wanted: str) -> int | None:
    """Where the column is that a user gave by its name, or by its number from 1."""
    for spell in (str, str.casefold, _key):  # from the strictest match to the loosest
        for i, name in enumerate(names):
            if spell(name) == spell(wanted):
                return i
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    return None


def find_roles(
    names: Sequence[str], source: str, chosen: Mapping[str, str], known: Mapping[str, str] = NAMES
) -> dict[str, int]:
    """
    The position of each role's column; none at all if the names are more likely to be tickers.

    :param chosen: The columns that the user named, by role. Other roles get the column with the best name
    :param known: The names by role
    """
    roles = {}
    if set("ohlc") <= set(names):
        roles = {role: names.index(letter) for role, letter in LETTERS.items() if letter in names}
    for role, wanted in chosen.items():
        column = position(names, wanted)
        if column is None:
            raise UserError(f"{source} has no column {wanted!r} for {role}; it has: {listing(names, 30)}")
        roles[role] = column
    for role, words in known.items():
        free = [i for i in candidates(names, words) if i not in roles.values()]
        if role in roles or not free:
            continue
        roles[role] = free[0]
        if len(free) > 1 and names[free[0]].casefold() == names[free[1]].casefold():
            raise UserError(
                f"{source} has two columns named {names[free[0]]!r}; keep one, or put tables that "
                "stand side by side below one another, with a ticker column"
            )
    found = [names[i] for role, i in roles.items() if role != "date"]
    only_tickers = all(name.isupper() and _key(name) in ALSO_TICKERS for name in found)
    if only_tickers and not chosen and len(names) > 2:
        return {}
    return roles


def split_name(name: str, field_first: bool) -> tuple[str, str] | None:
    """
    The field and the ticker that a column's name joins.

    :param field_first: True for names like Close_AAPL, ('Close', 'AAPL') or CloseBitcoin; False for AAPL.Adjusted
    """
    readings = []
    for gap in WORD_BREAK.finditer(name):
        left, right = name[: gap.start()], name[gap.end() :]
        readings.append((left, right) if field_first else (right, left))
    # The longest field first, so that AAPL_Adj_Close is not the close of AAPL_Adj.
    for words, rest in sorted(readings, key=lambda reading: len(reading[0]), reverse=True):
        field = field_of(words)
        ticker = rest.strip("()'\" ")
        if field and ticker:
            return field, ticker
    return None
