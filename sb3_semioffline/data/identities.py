"""Assets that a file tells apart by a permanent id. A ticker can change, or pass to another company."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sb3_semioffline.data.options import listing
from sb3_semioffline.data.readers.blocks import Block


def named_by_tickers(blocks: Sequence[Block], notes: list[str]) -> list[Block]:
    """
    Blocks whose assets bear their latest ticker in place of their id. Of several with one, the latest keeps it.

    :param notes: Is added to
    """
    uses = sorted((day, asset, ticker) for block in blocks for asset, (day, ticker) in block.last_tickers.items())
    latest = {asset: ticker for _, asset, ticker in uses}
    holders = defaultdict(list)
    for _, asset, ticker in uses:
        if latest[asset] == ticker:
            holders[ticker].append(asset)
    names = {asset: ticker if holders[ticker][-1] == asset else f"{ticker}~{asset}" for asset, ticker in latest.items()}
    if earlier := [name for asset, name in names.items() if name != latest[asset]]:
        notes.append(f"Kept apart, by their ids, the earlier assets of a ticker that was reused: {listing(earlier)}")

    def renamed(block: Block) -> Block:
        return replace(block, tickers=[names.get(asset, asset) for asset in block.tickers])

    return [renamed(block) if block.last_tickers else block for block in blocks]
