"""A hit is what the loader returned, in value and type, or the first miss is an error."""

import dataclasses
import json
import threading
from collections import OrderedDict, defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from uuid import UUID

import pytest
from django.utils.functional import lazy
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, PrivateAttr, SecretStr, TypeAdapter

from cacheguard import BYTES, JSON, PICKLE, TEXT, Cache, Codec, CodecError

LOOSE_JSON = Codec(lambda it: json.dumps(it, default=str).encode(), json.loads)


@dataclasses.dataclass
class Box:
    content: object


class Plain:
    def __init__(self):
        self.me, self._names = self, {Path("a"), object}


class Forgetful(Plain):
    def __getstate__(self):
        return {"_names": self._names}


class Product(BaseModel):
    id: UUID = Field(UUID(int=1), alias="productId")
    name: str = Field("Lamp", validation_alias="in", serialization_alias="out")
    price: Decimal = Decimal("1.50")
    made: datetime = datetime(2030, 1, 1, tzinfo=UTC)
    cost: int = Field(0, exclude=True)
    secret: SecretStr | None = None
    _note: str = PrivateAttr("")

    @cached_property
    def title(self):
        return self.name.upper()


class Lamp(Product):
    watts: int = 40


def noted():
    product = Product()
    product._note = "fragile"
    return product


def no_query():
    pytest.fail("the database was queried")


natives = st.one_of(st.booleans(), st.integers(), st.floats(), st.text(st.characters()))
atoms = st.one_of(
    natives,
    st.one_of(st.binary(), st.decimals(), st.datetimes(), st.uuids(), st.sampled_from(HTTPStatus)),
)
values = st.recursive(
    atoms,
    lambda inner: st.one_of(
        st.lists(inner | st.none(), max_size=3),
        st.dictionaries(st.text(max_size=2), inner, max_size=3),
        st.dictionaries(st.integers() | st.booleans() | st.none(), inner, max_size=2),
        st.dictionaries(st.text(max_size=2), inner, max_size=2).map(OrderedDict),
        st.one_of(st.tuples(inner), st.frozensets(natives, max_size=1), st.builds(Box, inner)),
    ),
    max_leaves=4,
)


@settings(max_examples=200, deadline=None, database=None, derandomize=True)
@given(values)
def test_a_codec_refuses_exactly_the_values_that_it_would_change(value):
    for codec in (BYTES, TEXT, JSON, LOOSE_JSON, PICKLE):
        try:
            data = codec.dump(value)
        except CodecError:
            assert codec is not PICKLE
            if codec is LOOSE_JSON:
                assert repr(codec.decode(codec.encode(value))) != repr(value)
        else:
            assert repr(codec.decode(data)) == repr(value)


@pytest.mark.parametrize(
    ("codec", "value"),
    [
        (JSON, {"a": [1, 2**70, -0.0, None, True, "é\udc80"]}),
        (TEXT, "é"),
        (PICKLE, defaultdict(list, {(1, 2): [Box(Decimal("1.0"))]})),
        (Codec.of(list[Product]), [Product(productId=UUID(int=2), **{"in": "Desk"})]),
    ],
)
def test_the_miss_and_the_hit_are_what_the_loader_returned(server, key, codec, value):
    cache = Cache(server, codec=codec, ttl=60)
    assert [cache.fetch(key, lambda: value), cache.fetch(key, no_query)] == [value, value]


def test_cycles_and_cached_properties_are_no_difference():
    product = Product()
    assert product.title == "LAMP"
    assert Codec.of(Product).dump(product) and PICKLE.dump({Plain(): Plain()})


def test_djangos_lazy_text_is_no_difference():
    assert str(PICKLE.decode(PICKLE.dump(lazy(str, str)(7)))) == "7"


@pytest.mark.parametrize(
    ("codec", "value", "field"),
    [
        (BYTES, "text", "TEXT"),
        (JSON, {"sizes": [1, (2, 3)]}, r"value\['sizes'\]\[1\] is of type tuple"),
        (JSON, {"by id": {7: "Lamp"}}, r"value\['by id'\]\[7\] has a key of type int"),
        (JSON, [{"price": float("nan")}], r"value\[0\]\['price'\] is nan"),
        (JSON, {"name": "\ud83d\ude00"}, r"value\['name'\] would come back changed"),
        (LOOSE_JSON, {"price": Decimal(1)}, r"value\['price'\] would come back as str"),
        (PICKLE, Box({"lock": threading.Lock()}), r"value\.content\['lock'\]"),
        (PICKLE, [Forgetful()], r"value\[0\]\.me would be lost"),
        (Codec.of(Product), Product(cost=3), r"value\.cost"),
        (Codec.of(Product), Product(secret="word"), r"value\.secret"),
        (Codec.of(Product), noted(), r"value\._note"),
        (Codec.of(list[Product]), [Lamp()], r"value\[0\] would come back as Product, not Lamp"),
        (
            Codec(TypeAdapter(Product).dump_json, TypeAdapter(Product).validate_json),
            Product(productId=UUID(int=2)),
            r"value\.id",
        ),
    ],
)
def test_the_first_miss_names_the_field_that_would_change(server, key, codec, value, field):
    with pytest.raises(CodecError, match=field):
        Cache(server, codec=codec).fetch(key, 60, lambda: value)
    assert server.execute_command("CACHE.VALUE", key) is None


def test_a_codec_may_convert_if_it_says_so(server, key):
    codec = dataclasses.replace(LOOSE_JSON, check=False)
    assert Cache(server, codec=codec).fetch(key, 60, lambda: (1, Decimal(2))) == [1, "2"]
