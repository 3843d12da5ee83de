"""Finding a universe's ticker under the spelling that another file gives it."""

import re
from collections import Counter
from collections.abc import Sequence

from sb3_semioffline.data.prices import ticker_key

CHINESE_CODE = re.compile(r"(?:(?P<prefix>sh|sz|bj)\.?)?0*(?P<code>\d+)(?:\.(?P<suffix>sh|ss|sz|bj))?")
# Around a symbol, brokers write its exchange before a colon, and marks of their own after it.
DECORATION = re.compile(r"^\w+:(?=.)|[*#]+$")
QUOTE_CURRENCY = re.compile(r"(?<=\w\w\w)usdt?$")
MOST_PARTS = 3  # a symbol with more is an option's or a bond's


def _spellings(ticker: str) -> list[str]:
    """The forms that all spellings of a ticker share, the closest first: BRK.B is BRK-B, SZ000001 is 1.sz."""
    key = re.sub(r"[-_/ ]", ".", ticker_key(ticker))
    code = CHINESE_CODE.fullmatch(key)
    exchange = code and (code["prefix"] or code["suffix"])
    return [f"{code['code']}.{exchange.replace('ss', 'sh')}", code["code"]] if code and exchange else [key]


def _parts(ticker: str) -> list[str]:
    """A symbol's root, then its class marks and suffixes."""
    bare = QUOTE_CURRENCY.sub(".usd", DECORATION.sub("", ticker).casefold())
    root, *marks = re.split(r"[.:]+", _spellings(bare)[0])
    return [ticker_key(root), *marks]


class TickerFinder:
    """The tickers of a universe, by any of their spellings."""

    def __init__(self, tickers: Sequence[str]):
        self.tickers = list(tickers)
        spellings = [_spellings(ticker) for ticker in tickers]
        counts = Counter(own[-1] for own in spellings)
        # A code without its exchange also stands for a ticker that has one, if no other has that code.
        bare = {f"{own[-1]} alone": place for place, own in enumerate(spellings) if counts[own[-1]] == 1}
        self._places = bare | {own[0]: place for place, own in enumerate(spellings)}

        suffixes = {_parts(ticker)[-1] if len(_parts(ticker)) > 1 else "" for ticker in tickers}
        shared = suffixes.pop() if len(suffixes) == 1 else ""
        self._shared_suffix = shared if len(shared) > 1 else ""  # a single letter can be a class of shares
        self._by_parts = {tuple(_parts(ticker)): place for place, ticker in enumerate(tickers)}

    def place(self, ticker: str) -> int | None:
        """Where the ticker is that this surely means. A suffix that the whole universe has can be left out."""
        spellings = _spellings(ticker)
        if len(spellings) == 1:  # it names no exchange
            spellings.append(f"{spellings[0]} alone")
        found = next((self._places[spelling] for spelling in spellings if spelling in self._places), None)
        if found is None and self._shared_suffix:
            return self._by_parts.get((*_parts(ticker), self._shared_suffix))
        return found

    def lookalikes(self, ticker: str) -> list[str]:
        """The tickers that differ from this one only by a suffix, a class mark or an exchange."""
        # What stands before a colon can be the exchange, as in NYSE:JPM, or the symbol, as in JPM:US.
        roots = {parts[0] for parts in (_parts(ticker), _parts(ticker.replace(":", "."))) if len(parts) <= MOST_PARTS}

        def is_alike(own: tuple[str, ...]) -> bool:
            return own[0] in roots or (len(own) > 1 and own[0] + own[1] in roots)  # BRKB for BRK-B

        return [self.tickers[place] for own, place in self._by_parts.items() if is_alike(own)]
