"""Numbers written as arithmetic, such as `32 * 2`. The text is parsed and never run."""

import ast
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from runner.errors import brief

_LOOKS_LIKE_ARITHMETIC = re.compile(r"(?=.{1,500}$)(?=.*\d)(?=.*[-+*/(])[-+*/().\deE ]+")
_OPERATIONS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def is_arithmetic(value: Any) -> bool:
    return isinstance(value, str) and bool(_LOOKS_LIKE_ARITHMETIC.fullmatch(value))


def evaluated(value: Any) -> Any:
    """`value` with its arithmetic worked out, inside lists too. Raises ValueError for a faulty expression."""
    if isinstance(value, list | tuple):
        return [evaluated(item) for item in value]
    if not is_arithmetic(value):
        return value
    try:
        number = _evaluate(ast.parse(value.strip(), mode="eval").body)
        return int(number) if number.denominator == 1 else float(number)
    except ZeroDivisionError:
        raise ValueError(f"{brief(value)} divides by zero") from None
    except (SyntaxError, ValueError, OverflowError, RecursionError):
        raise ValueError(f"{brief(value)} is not valid; arithmetic takes numbers, + - * / // and brackets") from None


def _evaluate(node: ast.expr) -> Fraction:
    """In fractions, so that 0.1 * 30 is the whole number 3."""
    match node:
        case ast.Constant(int() | float() as number):
            return Fraction(str(number))
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATIONS:
            return Fraction(_OPERATIONS[type(sign)](_evaluate(operand)))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATIONS:
            return Fraction(_OPERATIONS[type(sign)](_evaluate(left), _evaluate(right)))
    raise ValueError(node)
