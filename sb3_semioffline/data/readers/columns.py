"""The one table of column names, and what a row of names says about its columns."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

from sb3_semioffline.data.options import listing
from sb3_semioffline.errors import UserError

# By role, the best name first; in lower case and without accents, spaces or punctuation.
NAMES = {
    "date": """date tradedate tradingdate tradingday pricedate datadate dlycaldt dates datetime timeopen
        opentime timestamp time day dt dtyyyymmdd gmttime localtime snappedat asofdate period datum data
        fecha дата 日期 交易日期 交易日 时间 日付 날짜 일자 unix""",
    "ticker": """ticker tic symbol tickersymbol tickers symbols tscode stockcode code secid ric instrument
        asset stock security pair coin sym permno isin wkn simbolo symbole тикер 股票代码 证券代码 代码
        銘柄コード コード 종목코드 orderbookid assetid stockid name company id level1 variable 名称""",
    "adj_close": """adjclose adjustedclose closeadj closeadjusted adjusted adjcloseprice adjustedcloseprice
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
        cshtrd adjvolume volumefrom stuecke stucke volumen volumi wolumen объем 成交量 出来高 거래량""",
}
HOLDING_NAMES = {
    "ticker": NAMES["ticker"],
    "shares": """shares quantity qty sharesheld numberofshares units position holding holdings stuck anzahl
        持仓数量 数量 股数""",
}
TOTAL = re.compile(r"(grand |account )?totals?:?|sum|合计", re.IGNORECASE)
BARS = ("open", "high", "low", "volume")
FIELDS = ("adj_close", "close", *BARS)
# Polygon's and Alpaca's names, which only count together, as each is also a ticker.
LETTERS = {"date": "t", "open": "o", "high": "h", "low": "l", "close": "c", "volume": "v"}
# Names that are as likely to be a ticker in a table of closes.
LOOSE = ("last", "price", "value", "nav", "slot", "kurs", "coin", "pair", "sym", "ric", "id", "open", "low")
AFFIX = re.compile(r"^\d+[a-z]?\. |(?<=.)[(\[].*[)\]]|,? (in )?(USD|EUR|GBP)$|(?<=^Volume) [A-Z]+$")


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


@lru_cache
def _ranks(names: str) -> dict[str, int]:
    return {_key(name): rank for rank, name in enumerate(names.split())}


@lru_cache(maxsize=50_000)
def _keys(name: str) -> tuple[str, str]:
    """The name as it is, and without a number or a unit: "4. Close (USD)" is "close"."""
    return _key(name), _key(AFFIX.sub("", name))


def candidates(names: Sequence[str], known: str) -> list[int]:
    """The positions of the names that are among the ``known`` ones, the best first."""
    ranks = _ranks(known)
    found = [(ranks[key], i) for i, name in enumerate(names) for key in _keys(name) if key in ranks]
    return list(dict.fromkeys(i for _, i in sorted(found)))


def field_of(name: str) -> str | None:
    return next((field for field in FIELDS if candidates([name], NAMES[field])), None)


def position(names: Sequence[str], wanted: str) -> int | None:
    """Where the column is that a user gave by its name, or by its number from 1."""
    for same in (str, str.casefold, _key):
        if matches := [i for i, name in enumerate(names) if same(name) == same(wanted)]:
            return matches[0]
    return int(wanted) - 1 if wanted.isdecimal() and 0 < int(wanted) <= len(names) else None


def find_roles(
    names: Sequence[str], source: str, chosen: Mapping[str, str], known: Mapping[str, str] = NAMES
) -> dict[str, int]:
    """The position of each role's column: the ``chosen`` one, or else the one with the best name."""
    roles = {}
    for role, wanted in chosen.items():
        if (i := position(names, wanted)) is None:
            raise UserError(f"{source} has no column {wanted!r} for {role}; it has: {listing(names, 30)}")
        roles[role] = i
    if set("ohlc") <= set(names):
        roles = {role: names.index(name) for role, name in LETTERS.items() if name in names} | roles
    for role in [role for role in known if role not in roles]:
        if free := [i for i in candidates(names, known[role]) if i not in roles.values()]:
            roles[role] = free[0]
            if len(free) > 1 and names[free[0]].casefold() == names[free[1]].casefold():
                raise UserError(
                    f"{source} has two columns named {names[free[0]]!r}; keep one, or put tables that "
                    "stand side by side below one another, with a ticker column"
                )
    prices = [names[i] for role, i in roles.items() if role != "date"]
    if not chosen and len(names) > 2 and all(name.isupper() and _key(name) in LOOSE for name in prices):
        return {}
    return roles


def split_name(name: str, field_first: bool) -> tuple[str, str] | None:
    """The field and ticker in Close_AAPL, ('Close', 'AAPL') or CloseBitcoin; or else in AAPL.Adjusted."""
    cuts = re.finditer(r"[ _.,:|/-]+|(?<=[a-z])(?=[A-Z])", name)
    pairs = [(name[: cut.start()], name[cut.end() :])[:: 1 if field_first else -1] for cut in cuts]
    # The longest field first, so that AAPL_Adj_Close is not the close of AAPL_Adj.
    for words, rest in sorted(pairs, key=lambda pair: -len(pair[0])):
        if (field := field_of(words)) and (ticker := rest.strip("()'\" ")):
            return field, ticker
    return None
