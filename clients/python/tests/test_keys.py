"""Two calls of a decorated function share a key if, and only if, their arguments are equal."""

import copy
import enum
import os
import subprocess
import sys
from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, NewType
from uuid import UUID

import pydantic
import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy.orm import Mapped

from cacheguard import JSON, Cache, Guard, Loaded
from cacheguard._decorator import Recipe
from cacheguard.options import Settings

UNCONNECTED = Cache(redis.Redis(), ttl=60)
Point = namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED GREEN")
Size = enum.IntEnum("Size", "SMALL LARGE")
Word = enum.Enum("Word", {"A": "a", "COLON": ":"}, type=str)


@dataclass(frozen=True)
class Page:
    number: object


class Query(pydantic.BaseModel):
    words: object


class Alike:
    def __str__(self):
        return "alike"


def key_maker(template="x:{a}:{b}", annotation=None):
    """Each is as if in a process of its own. It gives None for a call that is not cached."""

    def function(a, b): ...

    function.__annotations__ = dict.fromkeys("ab", annotation) if annotation else {}
    recipe = Recipe(function, template, 60, (), {}, Settings({}))

    def key(a, b):
        made = recipe.key_of((a, b), {})
        assert made == recipe.key_of((), {"b": b, "a": a})
        assert made in (None, recipe.key(b=b, a=a))
        return made

    return key


# Few letters and small numbers, so that arguments often nearly collide.
texts = st.lists(st.sampled_from([*"a1:%-_,'(={\ud800é", "%3A", "%=None", "None"]), max_size=3).map(
    "".join
)
zones = st.sampled_from([None, UTC, timezone(timedelta(hours=1))])
small = st.fractions(-2, 2, max_denominator=10)
atoms = st.one_of(
    texts,
    st.sampled_from([None, True, False, -0.0, 1j, float("inf"), *Colour, *Size, *Word, int, Page]),
    st.integers(-2, 11),
    small,
    small.map(float),
    st.decimals(-2, 2, places=1),
    texts.map(lambda it: it.encode(errors="replace")),
    texts.map(PurePosixPath),
    st.builds(datetime, st.just(2030), st.just(1), st.just(1), st.integers(0, 2), tzinfo=zones),
    st.one_of(st.text(), st.floats(allow_nan=False), st.uuids(), st.dates(), st.times()),
    st.one_of(st.timedeltas(), st.ip_addresses(), st.builds(range, st.integers(0, 3))),
)
hashables = st.one_of(atoms, st.tuples(atoms), st.builds(Page, atoms))
arguments = st.recursive(
    hashables,
    lambda inner: st.one_of(
        st.lists(inner, max_size=2).flatmap(lambda it: st.sampled_from([it, tuple(it), deque(it)])),
        st.sets(hashables, max_size=2),
        st.dictionaries(hashables, inner, max_size=2),
        st.builds(Query, words=inner),
    ),
    max_leaves=3,
)
printed_plainly = st.one_of(st.integers(), st.floats(-9, 9), st.uuids(), st.dates())
annotations = st.sampled_from([None, str, int, float, Decimal, UUID, int | str, Decimal | str])
examples = settings(max_examples=50, deadline=None, database=None, derandomize=True)


def assert_keys_follow_equality(key, calls):
    keys = [(key(*call), call) for call in calls]
    by_key = {}
    for made, call in keys:
        assert {it for it, other in keys if other == call} == {made}
        assert made is None or (made.encode() and by_key.setdefault(made, call) == call)


@examples
@given(st.lists(arguments, min_size=8, max_size=8), annotations)
def test_arguments_share_a_key_only_if_they_are_equal(values, annotation):
    calls = [(a, b) for a in values for b in copy.deepcopy(values)]
    assert_keys_follow_equality(key_maker(annotation=annotation), calls)


@examples
@given(printed_plainly, annotations)
def test_processes_that_each_meet_one_type_share_no_key_between_types(value, annotation):
    alike = [value, str(value), *([Decimal(str(value))] if isinstance(value, float) else [])]
    calls = [(it, "word") for it in alike]
    assert_keys_follow_equality(lambda a, b: key_maker(annotation=annotation)(a, b), calls)


@examples
@given(printed_plainly | printed_plainly.map(str) | st.decimals(-9, 9, places=2))
def test_an_argument_of_the_annotated_type_is_always_cached(value):
    assert key_maker(annotation=type(value))(value, value)


@examples
@given(st.sampled_from([":", "-", "_", "a", ",", "=", "1-", "%_", "}}"]), texts, texts, texts)
def test_text_cannot_move_from_one_field_to_the_next(separator, first, second, third):
    between = separator.format()
    calls = [(first + between + second, third), (first, second + between + third)]
    calls += [(first + "%%" + second, third), ((first, second), third)]
    assert_keys_follow_equality(key_maker(f"{{a}}{separator}{{b}}", str), calls)


@pytest.mark.parametrize(
    "equal",
    [
        (1, 1.0, True, Decimal("1.00"), Fraction(1), 1 + 0j, Size.SMALL),
        (0.5, Decimal("0.50"), Fraction(1, 2)),
        (Decimal("0.10"), Fraction(1, 10)),
        ("a", Word.A),
        (b"a", bytearray(b"a"), memoryview(b"a")),
        ((1, 2), Point(1, 2.0)),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({0, 8}, frozenset([8, 0])),
        (range(0), range(5, 2)),
    ],
    ids=repr,
)
def test_equal_arguments_of_other_types_share_a_key(equal):
    key = key_maker(annotation=type(equal[0]))
    [made] = {key(it, [it]) for it in equal}
    assert made


def test_a_key_is_the_same_in_every_process():
    program = (
        "import redis, cacheguard\n"
        "f = cacheguard.Cache(redis.Redis()).cached('{a}', 1)(lambda a: 0)\n"
        "print(f.key({frozenset('abcdef'): set('uvwxyz')}))"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    key = UNCONNECTED.cached("{a}")(lambda a: 0).key
    assert printed.strip() == key({frozenset("abcdef"): set("uvwxyz")})


@pytest.mark.parametrize(
    "plain",
    [42, -7, 1.5, Decimal("19.99"), "42", "None", "é a-b_c@d.e/f", UUID(int=7), date(2030, 1, 2)],
    ids=repr,
)
def test_plain_numbers_and_words_are_written_as_they_print(plain):
    assert key_maker(annotation=type(plain))(plain, plain) == f"x:{plain}:{plain}"


def test_one_template_cannot_reach_the_keys_of_another():
    assert key_maker("user:{a}:{b}")(1, "2:posts") != key_maker("user:{a}:{b}:posts")(1, 2)


@pytest.mark.parametrize(
    "annotation",
    [str, "str | None", Annotated[str, "note"], NewType("Id", str), Literal["7"], Word],
    ids=str,
)
def test_an_annotation_gives_the_key_to_text(annotation):
    key = key_maker(annotation=annotation)
    assert (key("7", "a"), key(7, "a")) == ("x:7:a", None)


def test_a_default_declares_a_type_and_an_unknown_annotation_spoils_no_other():
    def search(session: "OnlyForTheTypeChecker", words: "str", page=""): ...  # noqa: F821

    recipe = Recipe(search, "{words}:{page}", 60, ["session"], {}, Settings({}))
    assert recipe.key_of((None, "7", "8"), {}) == "7:8"


class Account(pydantic.BaseModel):
    id: str


class Row:
    id: "Mapped[str]"


@dataclass
class Order:
    account: Account | None
    id: str
    note: "OnlyForTheTypeChecker" = None  # noqa: F821


class Receipt(Row):
    def __init__(self, id):
        self.id = id


@pytest.mark.parametrize(
    ("path", "make"),
    [
        ("id", lambda id: Order(id=id, account=None)),
        ("account.id", lambda id: Order(id="a", account=Account.model_construct(id=id))),
        ("id", Receipt),
    ],
)
def test_an_attributes_annotation_gives_the_key_to_text(path, make):
    key = key_maker(f"x:{{a.{path}}}:{{b}}", type(make("7")))
    assert (key(make("7"), "a"), key(make(7), "a")) == ("x:7:a", None)


def test_text_that_is_declared_to_mean_the_number_shares_its_key():
    key = key_maker("x:{a!s}:{b}")
    assert key(7, 0) == key("7", 0) == "x:7:0"


def test_a_call_whose_key_is_another_types_runs_its_function(server, key, caplog):
    cache, loads = Cache(server, codec=JSON, ttl=60, prefix=key), []
    echo = cache.cached("{id}")(lambda id: loads.append(id) or Loaded(id))
    assert [echo("7"), echo(7), echo("7"), echo(7)] == ["7", 7, "7", 7]
    assert loads == ["7", 7, "7"]
    [warning] = caplog.messages
    assert "{id!s}" in warning
    assert echo.invalidate("7")


@pytest.mark.parametrize(
    "value", [Alike(), [Alike()], float("nan"), OrderedDict(a=1), iter([]), len], ids=type
)
def test_an_argument_with_no_identity_is_refused_by_name(value):
    with pytest.raises(TypeError, match=r"\{b\} holds.*\{b\.id\}"):
        key_maker()(1, value)


@pytest.mark.parametrize(
    ("template", "ignore", "cause"),
    [
        ("x:{a}", [], r"leaves out b.*ignore=\['b'\]"),
        ("x:{a}", ["b", "c"], "ignore names 'c'"),
        ("x:{a}{b}", [], r"where \{a\} ends"),
    ],
)
def test_a_template_that_would_mix_calls_up_is_refused_at_once(template, ignore, cause):
    with pytest.raises(ValueError, match=cause):
        UNCONNECTED.cached(template, ignore=ignore)(lambda a, b: None)


def test_what_the_application_names_by_hand_is_not_escaped(server, key):
    cache, loads = Cache(server, codec=JSON, ttl=60, prefix=key), []

    @cache.cached("offer:{name}", ignore=["session"], tags=["tag:{name}"], guard=Guard("names"))
    def offer(session, name: str):
        loads.append(name)
        return len(loads)

    cache.rebuild_filter("names", lambda: ["50%", "7"], capacity=1000, error_rate=1e-9)
    assert [offer(None, "50%"), offer(None, "50%"), offer(None, "7")] == [1, 1, 2]
    cache.invalidate_tag("tag:50%")
    assert offer.invalidate(name=7)
    assert [offer(None, "50%"), offer(None, "7")] == [3, 4]
