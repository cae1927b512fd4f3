from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tool_use import calls, episode

from weightloop.rollouts.tools.calculator import calculate
from weightloop.rollouts.tools.tool import ToolError

quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("expression", "shown"),
    [
        ("0.1 + 0.2", "0.3"),
        ("1/3", "about 0.333333333333 (exactly 1/3)"),
        ("1/3 * 3", "1"),
        (" 2 * 3^2\n", "18"),
        ("-2**2", "-4"),
        ("2^-2", "0.25"),
        ("2^100", str(2**100)),
        ("1.5e3 × 2 ÷ 4 − 1", "749"),
        ("7 // 2 + 7 % 2", "4"),
        ("sqrt(9/4) + 16^0.5", "5.5"),
        ("sqrt(2)", "about 1.41421356237"),
        ("1.0001^10000", "about 2.71814592682"),
        ("round(2.5) + round(-0.125, 2)", "2.87"),
        ("factorial(5) + comb(52, 5) + gcd(4, 6) + max(1, 2)", "2599084"),
        ("floor(pi)", "3"),
    ],
)
def test_values(expression, shown):
    assert calculate(expression) == shown


@pytest.mark.parametrize(
    "expression",
    [
        *["9^9^9^9", "1e999999999", "1e-999999999", "0.5^9999", "factorial(10^9)", "comb(10^400, 10^200)"],
        *["round(1, 10^9)", "exp(1000)", "10^400 * 10^400", "1/0", "0^-1", "sqrt(-1)", "(-8)^(1/3)", "log(0)"],
        *["__import__('os').getpid()", "(1).real", "'a' * 3", "True", "1j", "1,000", "x", "[1]", "abs()", "", "\0"],
        *["(" * 249 + "1" + ")" * 249, "1+" * 999 + "1"],
    ],
)
def test_what_is_huge_or_not_arithmetic_is_refused(expression):
    (call,) = calls(("calculator", {"expression": expression}), tools=["calculator"])
    assert not call.ok and call.observation


@quick
@given(st.lists(st.tuples(st.sampled_from("+-*/"), st.decimals("0.01", 999, places=2)), max_size=6))
def test_arithmetic_is_exact(steps):
    expression, value = "1", Fraction(1)
    for sign, number in steps:
        expression, other = f"({expression}) {sign} {number}", Fraction(number)
        value = {"+": value + other, "-": value - other, "*": value * other, "/": value / other}[sign]
    assert Fraction(calculate(expression).rpartition(" ")[2].rstrip(")")) == value


@quick
@given(
    st.recursive(
        st.sampled_from(["0", "1", "(-1)", "0.5", "7", "1e300", "10^499", "1e-400", "pi"]),
        lambda inner: st.builds(
            str.format,
            st.sampled_from(
                [f"({{}} {sign} {{}})" for sign in ("+", "*", "/", "//", "%", "^")]
                + [f"{name}({{}}, {{}})" for name in ("round", "comb", "lcm", "log")]
                + [f"{name}({{}})" for name in ("sqrt", "factorial", "exp", "ceil")]
            ),
            inner,
            inner,
        ),
        max_leaves=6,
    )
)
def test_any_expression_gives_a_short_result_or_a_tool_error(expression):
    with suppress(ToolError):
        assert len(calculate(expression)) < 2000


def test_through_the_text_protocol():
    result = episode("smollm2", ["```calculator\n3 * 4\n```\n", "12"], tools=["calculator"])
    assert [call.observation for call in result.calls] == ["12"]
