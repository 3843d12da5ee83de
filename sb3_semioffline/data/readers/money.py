"""The signs and codes that mark a price's currency."""

import re

ISO_CODES = """USD EUR GBP JPY CNY HKD CHF CAD AUD NZD SGD TWD INR KRW BRL MXN PLN CZK HUF SEK NOK DKK ZAR TRY ILS
    SAR AED RUB THB IDR MYR PHP VND"""
PENCE = ("GBX", "GBp", "p")
# The currencies that each other mark can stand for.
MEANINGS = {
    "$": "USD CAD AUD NZD HKD SGD TWD MXN BRL",
    "US$": "USD",
    "USDT": "USD",
    "C$": "CAD",
    "CA$": "CAD",
    "A$": "AUD",
    "AU$": "AUD",
    "NZ$": "NZD",
    "HK$": "HKD",
    "S$": "SGD",
    "NT$": "TWD",
    "MX$": "MXN",
    "R$": "BRL",
    "€": "EUR",
    "£": "GBP",
    "GBX": "GBP",
    "GBp": "GBP",
    "p": "GBP",
    "¥": "JPY CNY",
    "JP¥": "JPY",
    "円": "JPY",
    "CN¥": "CNY",
    "RMB": "CNY",
    "元": "CNY TWD HKD",
    "₹": "INR",
    "Rs": "INR",
    "₩": "KRW",
    "원": "KRW",
    "₽": "RUB",
    "₺": "TRY",
    "₪": "ILS",
    "฿": "THB",
    "₫": "VND",
    "kr": "SEK NOK DKK",
    "zł": "PLN",
}
# A pattern for any mark but the "p" of pence, which counts only after a number.
CURRENCY = rf"(?:[A-Z]{{0,2}}[$€£¥₹₩₽₺₪฿₫]|USDT|{'|'.join(ISO_CODES.split())}|GB[Xp]|RMB|Rs\.?|kr\.?|zł|元|円|원)"
LONE_MARK = re.compile(rf"\W*?({CURRENCY})\W*")
MARK_IN_NAME = re.compile(rf"(?:[(\[]|[ _](?:in )?)({CURRENCY}|p(?=[)\]]))[)\]]?$")


def currencies_of(mark: str) -> set[str]:
    """The ISO codes that a mark can stand for. One that is not listed stands for itself."""
    return set(MEANINGS.get(mark.rstrip("."), mark).split())


def mark_of_cell(text: str) -> str | None:
    """The mark that is a cell's whole content, as in a currency column or a row of units."""
    match = LONE_MARK.fullmatch(text) or LONE_MARK.fullmatch(text.upper())
    return match[1] if match else None


def mark_of_name(name: str) -> str | None:
    """The mark that ends a column's name, as in "Close (EUR)" or "Price in USD"."""
    match = MARK_IN_NAME.search(name)
    return match[1] if match else None
