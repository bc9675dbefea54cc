"""Reads an operator's price list: genai-prices' own `data.json`, or a part of it, perhaps compressed with gzip."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices, _providers_from_raw
from pydantic import ValidationError

from runbrake.config.error import ConfigError
from runbrake.config.tree import Mistake, Place
from runbrake.config.values import MAX_AMOUNT
from runbrake.pricing.price_list import PriceList, built_in

MAX_BYTES = 16 * 2**20
_GZIP = b"\x1f\x8b"


def read(path: Path) -> tuple[PriceList, float]:
    """Return the file's list on top of the built-in one, and when the file was written. Raise ConfigError."""
    line = 1
    try:
        data, written_at = _contents(path)
        providers = [_provider(each) for each in _entries(json.loads(data))]
    except json.JSONDecodeError as error:
        line = error.lineno
        problem = f"this is not valid JSON: {error.msg}"
    except (OSError, EOFError, zlib.error) as error:
        problem = f"cannot read this file: {getattr(error, 'strerror', None) or error}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    else:
        return _on_top(providers, built_in()), written_at
    raise ConfigError([Mistake(Place(str(path), line), f"price_list: {problem}")])


def _contents(path: Path) -> tuple[bytes, float]:
    with path.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    written_at = path.stat().st_mtime
    if data.startswith(_GZIP):
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as inflated:
            data = inflated.read(MAX_BYTES + 1)
            # gzip keeps the time of the original, while a mounted file has the time at which it was mounted.
            written_at = inflated.mtime or written_at
    if len(data) > MAX_BYTES:
        raise ValueError("this file holds more than 16 MiB")
    return data, written_at


def _entries(document: object) -> list[dict[str, Any]]:
    """Version 2 of the format is a list of providers, and version 3 has that list beside its units."""
    if isinstance(document, dict):
        document = document.get("providers")
    if not isinstance(document, list) or not document or not all(isinstance(each, dict) for each in document):
        raise ValueError("expected a list of providers, as in genai-prices' data.json")
    return document


def _provider(entry: dict[str, Any]) -> Provider:
    """Providers are read one by one, so that the event loop gets its turn between them."""
    subject = f"provider {str(entry.get('id'))[:40]!r}"
    try:
        # runbrake reads usage by itself, and a newer list may have extractors that this package would refuse.
        [provider] = _providers_from_raw([entry | {"extractors": None}])
        for pattern in (provider.api_pattern, *_patterns_in(entry)):
            re.compile(pattern)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))[:200]
        raise ValueError(f"{subject}, at {where}: {first['msg']}") from None
    except (re.error, TypeError) as error:
        raise ValueError(f"{subject}: {error}") from None
    for model in provider.models:
        if not _has_valid_prices(model):
            raise ValueError(f"{subject}: the model {model.id[:80]!r} has no `prices`, or one that is out of range")
    return provider


def _patterns_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if "regex" in value:
            yield value["regex"]
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _patterns_in(each)


def _has_valid_prices(model: ModelInfo) -> bool:
    by_date = model.prices
    tables = [by_date] if isinstance(by_date, ModelPrice) else [each.prices for each in by_date]
    if not tables:
        return False
    tables += [variant.prices for variant in model.price_variants or ()]
    amounts: list[Decimal] = []
    for price in (price for table in tables for price in vars(table).values()):
        if isinstance(price, TieredPrices):
            amounts += [price.base, *(tier.price for tier in price.tiers)]
        elif price is not None:
            amounts.append(price)
    return all(amount.is_finite() and 0 <= amount <= MAX_AMOUNT for amount in amounts)


def _on_top(providers: list[Provider], older: PriceList) -> PriceList:
    """A model that the file does not have keeps its built-in price."""
    by_id = {provider.id: provider for provider in older.providers}
    for provider in providers:
        known = by_id.get(provider.id, Provider(provider.id, provider.name, provider.api_pattern))
        by_id[provider.id] = replace(
            provider,
            models=provider.models + known.models,
            model_match=provider.model_match or known.model_match,
            fallback_model_providers=provider.fallback_model_providers or known.fallback_model_providers,
        )
    return PriceList(list(by_id.values()))
