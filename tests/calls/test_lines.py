"""The call-line format, written and read."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_framework.calls.lines import ArgumentFormatter, Call, Named, Tensor
from otel_framework.calls.parsing import parse

words = st.from_regex(r"[a-z_][a-z0-9_]{0,8}", fullmatch=True)
numbers = st.integers(-(2**63), 2**63) | st.floats()
leaves = st.one_of(
    st.sampled_from([None, ..., True, False]),
    numbers,
    st.builds(complex, st.floats(), st.floats()),
    st.text(max_size=100),
    st.builds(slice, *[st.none() | st.integers(-9, 9)] * 3),
    st.builds(Tensor, st.lists(st.integers(-1, 10**12), max_size=5).map(tuple), words),
    st.builds(Named, st.sampled_from(["Dtype", "VarType", "type", "Place", "Object"]), words | st.just("gpu:0")),
)
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=4) | st.tuples(inner, inner), max_leaves=8)


def formatted(*args, **kwargs):
    return ArgumentFormatter().arguments(args, kwargs)


@given(st.lists(values, max_size=4), st.dictionaries(words, values, max_size=3))
def test_a_written_call_is_one_line_that_parses_back(args, kwargs):
    line = f"paddle.nn.f({ArgumentFormatter().arguments(args, kwargs)})"
    assert line.isascii() and line.isprintable()
    assert repr(parse(line)) == repr(Call("paddle.nn.f", tuple(args), kwargs))  # NaN equals nothing


@given(st.lists(st.sampled_from([*'()[],="\\ -1.e', "Tensor", "list", "tuple", "slice", "complex", "Dtype", "None"])))
def test_any_text_gives_a_call_or_a_value_error(parts):
    try:
        assert parse(f"f({''.join(parts)}").api == "f"
    except ValueError as error:
        assert str(error).startswith(("expected", "a bad"))


def test_the_spelling_is_paddles():
    assert formatted(Tensor((8, 8), "float32"), [-1, 8]) == 'Tensor([8, 8],"float32"), list[-1,8,], '
    assert formatted((..., None, slice(0, 2)), 1e-7, low=-math.inf, fill=math.nan) == (
        "tuple(Ellipsis,None,slice(0,2,None),), 1e-07, low=-math.inf, fill=nan, "
    )
    assert formatted(np.float32, np.int64(3), 1 + 2j) == "type(numpy.float32), 3, complex(1.0,2.0), "


def test_data_is_never_spelt():
    assert formatted(np.array([7]), np.ones((2, 3))) == 'Tensor([1],"int64"), Tensor([2, 3],"float64"), '
    assert formatted(list(range(33)), b"secret", {"key": "secret"}) == "Object(list), Object(bytes), Object(dict), "
    assert formatted("x" * 10**6) == f'"{"x" * 97}...", '


def test_spelling_runs_none_of_the_jobs_code_and_ends():
    class Touchy(list):
        __iter__ = __len__ = __repr__ = __eq__ = None

    endless = []
    endless += [endless] * 30
    assert formatted(Touchy([1]), 10**5000) == "list[1,], Object(int), "
    assert len(formatted(endless)) < 20_000


@pytest.mark.parametrize(
    "line",
    [
        'paddle.abs(Tensor(paddle.Size([2, 3]),"float32"), axis=list[1,], )',
        'paddle.abs(Tensor([2,3], "float32"), axis = [1])',
        ' paddle.abs( Tensor([2, 3],"float32",place=Place(gpu:0)), axis=list[1], )\r',
    ],
)
def test_other_spellings_of_a_call(line):
    assert parse(line) == Call("paddle.abs", (Tensor((2, 3), "float32"),), {"axis": [1]})


@given(st.builds(complex, st.floats(), st.floats()))
def test_a_complex_number_is_read_as_python_prints_it(number):
    for text in (repr(number), repr(number).strip("()")):
        assert repr(parse(f"f({text}, y=list[{text},1,], )")) == repr(
            Call("f", (complex(text),), {"y": [complex(text), 1]})
        )


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('paddle.abs(__import__("os"), )', "expected a value at column 12"),
        ("paddle.abs(1 + 1, )", "expected ',' at column 14"),
        ('paddle.abs(Tensor([2, 3],"float32"), ', "found the end of the line"),
        ("paddle.abs(" + "list[" * 5000, "levels of nesting"),
        ("paddle.abs(" + "1, " * 100_000 + ")", "longer than"),
        ("paddle.abs(" + "1" * 250_000 + "x, )", "expected a value"),
        ("paddle.abs(" + '"\\' * 125_000, "expected a string"),
    ],
    ids=["code", "arithmetic", "cut short", "deep", "long", "digits", "quotes"],
)
def test_a_bad_line_says_why(line, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse(line)
