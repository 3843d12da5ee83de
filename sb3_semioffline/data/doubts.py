"""Refusing doubtful prices, unless the ``splits`` option says to adjust, keep or drop them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from sb3_semioffline.data.jumps import Jump, Kind, find_jumps
from sb3_semioffline.data.options import Pairs, listing, option, split_items
from sb3_semioffline.data.prices import Prices, ticker_key
from sb3_semioffline.data.splits import describe_split
from sb3_semioffline.data.times import stamp
from sb3_semioffline.errors import UserError, check_choice

ADJUST = "adjust"
KEEP = "keep"
DROP = "drop"
EVERY = "every"  # in place of a ticker: all those that are not named
MOST_NAMED = 8  # a message that would name more tickers offers EVERY
TIME_ZONES = pd.Timedelta(days=1)  # it can be tomorrow on an exchange to the east

ACCUSATIONS = {
    Kind.IMPOSSIBLE: "is too large a jump to be real",
    Kind.REUSED_TICKER: "follows a gap since {previous}, as when a ticker is reused for another asset",
    Kind.WILD_FIRST_CLOSE: "follows a wild first close on {previous}",
    Kind.WILD_LAST_CLOSE: "is a wild last close",
}


@dataclass(frozen=True)
class Settled:
    """A ``splits`` option that was given for some tickers' prices up to a date. It says nothing of any others."""

    splits: Pairs | None
    tickers: Collection[str]
    until: pd.Timestamp

    def rules_on(self, ticker: str, date: pd.Timestamp) -> "Rules | None":
        covered = date <= self.until and ticker_key(ticker) in map(ticker_key, self.tickers)
        return Rules.parse(self.splits) if covered else None


@dataclass(frozen=True)
class Rules:
    """
    The ``splits`` option.

    :param for_splits: The rule that was given with no ticker. It covers splits only, so that settling those
        does not let a hundredfold error through as well
    :param by_ticker: Rules for whatever is in doubt about a ticker
    :param settled: What was decided of the earlier days, which stands
    """

    for_splits: str | None
    by_ticker: dict[str, str]
    settled: Settled | None = None

    @classmethod
    def parse(cls, splits: Pairs | None, settled: Settled | None = None) -> "Rules":
        """Read "adjust", "AAPL=adjust,GE=keep", "keep,GE=drop" or a mapping of tickers to rules."""
        if isinstance(splits, Mapping):
            items = [f"{ticker}={rule}" for ticker, rule in splits.items()]
        else:
            items = split_items(splits)
        for_splits = None
        by_ticker = {}
        for item in items:
            ticker, _, rule = (part.strip() for part in item.rpartition("="))  # GC=F is a ticker
            if ticker:
                check_choice("splits", rule, (ADJUST, KEEP, DROP))
                by_ticker[ticker] = rule
            else:
                check_choice("splits", rule, (ADJUST, KEEP))
                for_splits = rule
        return cls(for_splits, by_ticker, settled)

    def for_ticker(self, ticker: str) -> str | None:
        named = (rule for name, rule in self.by_ticker.items() if ticker_key(name) == ticker_key(ticker))
        return next(named, self.by_ticker.get(EVERY))

    def for_future(self, ticker: str, first_date: pd.Timestamp) -> str | None:
        """What to do with a ticker's prices that are dated in the future, from ``first_date`` on."""
        earlier = self.settled and self.settled.rules_on(ticker, first_date)
        return (earlier or self).for_ticker(ticker)

    def for_jump(self, jump: Jump) -> str | None:
        """What to do with a jump, or None if the user has yet to say."""
        earlier = self.settled and self.settled.rules_on(jump.ticker, jump.date)
        if earlier and (decided := earlier.for_jump(jump)):
            return decided
        rule = self.for_ticker(jump.ticker)
        if jump.kind in (Kind.REAL, Kind.REOPENING):
            return ADJUST if rule == ADJUST and jump.ratio else KEEP
        if jump.kind is Kind.STATED_SPLIT:
            return KEEP if rule == KEEP else ADJUST
        if jump.kind is Kind.SPLIT:
            return rule or self.for_splits
        return None if rule == ADJUST and not jump.ratio else rule

    def with_those_of(self, later: "Rules") -> "Rules":
        return Rules(later.for_splits or self.for_splits, self.by_ticker | later.by_ticker)

    def as_text(self) -> str:
        items = [f"{ticker}={rule}" for ticker, rule in self.by_ticker.items()]
        if self.for_splits:
            items.insert(0, self.for_splits)
        return ",".join(items)

    def as_option(self) -> str:
        return option("splits", self.as_text())

    def offer(self, tickers: Iterable[str], rule: str) -> str:
        """The option to paste: these rules, and a new one for the tickers."""
        names = list(dict.fromkeys(tickers))
        if len(names) > MOST_NAMED:
            names = [EVERY]
        return replace(self, by_ticker=self.by_ticker | dict.fromkeys(names, rule)).as_option()


def _also(others: Collection[object]) -> str:
    return f" (also {listing(others, 5)})" if others else ""


def _leave_out(prices: Prices, cells: pd.DataFrame) -> Prices:
    prices = prices.map(lambda table: table.mask(cells)).without_empty()
    if prices.close.empty:
        raise UserError(f"{prices.source} has no prices left once the doubtful ones are dropped")
    return prices


def _settle_future(prices: Prices, rules: Rules) -> Prices:
    latest = pd.Timestamp.today().normalize() + TIME_ZONES
    if prices.dates[-1].normalize() <= latest:
        return prices
    future = prices.close.notna() & (prices.dates.normalize() > latest)[:, None]
    found = {ticker: f"{ticker} on {stamp(future[ticker].idxmax())}" for ticker in future.columns[future.any()]}
    decided = {ticker: rules.for_future(ticker, future[ticker].idxmax()) for ticker in found}
    unsettled = [ticker for ticker in found if decided[ticker] not in (KEEP, DROP)]
    if unsettled:
        first, *others = (found[ticker] for ticker in unsettled)
        raise UserError(
            f"{prices.source}: the price of {first} is dated in the future{_also(others)}. Correct the date, or "
            f"give {rules.offer(unsettled, DROP)} to leave out such days, or {rules.offer(unsettled, KEEP)} "
            "if they are a simulation's"
        )
    kept = [ticker for ticker in found if decided[ticker] == KEEP]
    dropped = [ticker for ticker in found if ticker not in kept]
    if kept:
        prices = prices.noting(f"Kept prices dated in the future: {listing(found[ticker] for ticker in kept)}")
    if dropped:
        prices = _leave_out(prices, future & future.columns.isin(dropped))
        prices = prices.noting(f"Left out prices dated in the future: {listing(found[ticker] for ticker in dropped)}")
    return prices


def _split_refusal(source: str, jumps: list[Jump], rules: Rules) -> UserError:
    first, *others = jumps
    assert first.ratio is not None
    return UserError(
        f"{source}: {first} looks like an unadjusted {describe_split(first.ratio)}{_also(others)}. Use adjusted "
        f"closes, or give {replace(rules, for_splits=ADJUST).as_option()} to adjust it, or "
        f"{replace(rules, for_splits=KEEP).as_option()} if the move is real; {first.ticker}=adjust settles one ticker"
    )


def _error_refusal(source: str, jumps: list[Jump], rules: Rules) -> UserError:
    first, *others = jumps
    tickers = [jump.ticker for jump in jumps]
    accusation = ACCUSATIONS[first.kind].format(previous=stamp(first.previous_date))
    doubtful_days = "that close" if first.kind is Kind.WILD_LAST_CLOSE else "the days before it"
    ways_out = [f"{rules.offer(tickers, DROP)} to leave out {doubtful_days}"]
    if all(jump.ratio for jump in jumps):
        ways_out.append(f"{rules.offer(tickers, ADJUST)} if it is a split or a change of unit")
    ways_out.append(f"{rules.offer(tickers, KEEP)} if the move is real")
    return UserError(
        f"{source}: {first} {accusation}{_also(others)}. Correct the prices, or give {', or '.join(ways_out)}"
    )


def _adjust(prices: Prices, jumps: list[Jump]) -> Prices:
    """Restate the days before each split in the new shares. The closes as given stay as they are."""
    shares = pd.DataFrame(1.0, prices.dates, prices.tickers)
    notes = []
    for jump in jumps:
        assert jump.ratio is not None
        shares.loc[prices.dates < jump.date, jump.ticker] *= jump.ratio
        notes.append(f"Adjusted for a {describe_split(jump.ratio)}: {jump}")
    tables = prices.tables()
    restated = {name: table / shares for name, table in tables.items() if name in ("close", "open", "high", "low")}
    volume = None if prices.volume is None else prices.volume * shares
    return replace(prices, **restated, volume=volume).noting(*notes)


def _drop(prices: Prices, jumps: list[Jump]) -> Prices:
    """Leave out the doubtful side of each jump."""
    cells = pd.DataFrame(False, prices.dates, prices.tickers)
    notes = []
    for jump in jumps:
        if jump.kind is Kind.WILD_LAST_CLOSE:
            cells.loc[jump.date, jump.ticker] = True
            notes.append(f"Left out a wild last close: {jump}")
        else:
            cells.loc[: jump.previous_date, jump.ticker] = True
            notes.append(f"Left out the days before a jump: {jump}")
    return _leave_out(prices, cells).noting(*notes)


def _note_kept(prices: Prices, jumps: list[Jump]) -> Prices:
    reopenings = [jump for jump in jumps if jump.kind is Kind.REOPENING]
    others = [jump for jump in jumps if jump.kind is not Kind.REOPENING]
    if others:
        prices = prices.noting(f"Kept as real moves; check that none is a split: {listing(others, 8)}")
    if reopenings:
        prices = prices.noting(
            "Kept as real moves after a long gap; check that none is a split or another asset: "
            + listing(reopenings, 8)
        )
    return prices


def settle_doubts(prices: Prices, rules: Rules, adjusted: Collection[str]) -> Prices:
    """
    Apply the rules to dates in the future, suspected splits and impossible jumps, and refuse any without a rule.

    :param adjusted: The tickers whose closes the source calls adjusted, and so are not suspected of splits
    """
    prices = _settle_future(prices, rules)
    by_rule: dict[str | None, list[Jump]] = {None: [], ADJUST: [], KEEP: [], DROP: []}
    for jump in find_jumps(prices, adjusted):
        by_rule[rules.for_jump(jump)].append(jump)
    errors = [jump for jump in by_rule[None] if jump.kind is not Kind.SPLIT]
    if errors:
        raise _error_refusal(prices.source, errors, rules)
    if by_rule[None]:
        raise _split_refusal(prices.source, by_rule[None], rules)
    if by_rule[ADJUST]:
        prices = _adjust(prices, by_rule[ADJUST])
    if by_rule[DROP]:
        prices = _drop(prices, by_rule[DROP])
    return _note_kept(prices, by_rule[KEEP])
