"""Backtests and orders, printed."""

from collections.abc import Sequence

from sb3_semioffline.evaluation.display import figure_rows
from sb3_semioffline.evaluation.orders import Orders
from sb3_semioffline.evaluation.result import Backtest


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns that a narrow terminal or a pipe never cuts short."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print(
            name.ljust(first),
            *(cell.rjust(width) for cell, width in zip(cells, widths, strict=True)),
            sep="  ",
        )


def print_backtest(result: Backtest, saved: str) -> None:
    print(f"{result.title}: {result.heading}\n")
    print_table(figure_rows(result.metrics))
    print("Turnover is a day's purchases and sales, as a share of wealth.")
    if result.windows:
        print("\nMeans over ten 250-day windows:")
        print_table(figure_rows(result.windows))
    print("", *result.findings(), *(f"Note: {warning}" for warning in result.warnings), saved, sep="\n")
    print(f"\n{result.sentence}")


def print_orders(orders: Orders) -> None:
    print(f"Orders decided at the close of {orders.date:%Y-%m-%d}, for {orders.terms}\n")
    placed = orders.table[orders.table["shares"] != 0].sort_values("shares", key=lambda x: x > 0, kind="stable")
    rows = [
        [row.ticker, "buy" if row.shares > 0 else "sell", f"{abs(row.shares):,.6f}".rstrip("0").rstrip("."),
         f"{row.price:,.6g}", f"{abs(row.shares) * row.price:,.2f}", f"{row.target_weight:.2%}"]
        for row in placed.itertuples()
    ]  # fmt: skip
    print_table([["ticker", "order", "shares", "price", "value", "target"], *rows] if rows else [["No orders: hold."]])
    print(f"\nThe account is worth {orders.wealth:,.2f}. At these prices, {orders.cash_after:,.2f} stays in cash.")
    print(*(f"Note: {note}" for note in orders.notes), "Nothing was placed.", sep="\n")
