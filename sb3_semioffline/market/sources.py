"""The manual of 0.1.0 imports ``load_prices`` from here."""

from sb3_semioffline.data.sources import load_prices

__all__ = ["load_prices"]
