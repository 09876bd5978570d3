import re

import pytest

import fusewright as fw


@pytest.fixture
def function():
    """A program whose body ends by defining %r, and which returns that. `[2xf32]` is short for `tensor<2xf32>`."""

    def function(body, parameters="", rest=""):
        def spelt_out(text):
            return re.sub(r"\[((?:\d+x)*(?:u?i\d+|b?f\d\w*|complex<f\d+>))\]", r"tensor<\1>", text)

        body = spelt_out(body)
        result = re.findall(r"(?:tensor|tuple)<.*?>+(?=\s*$)", body.rpartition(" ")[2])[0]
        head = f"func.func @main({spelt_out(parameters)}) -> {result}"
        return f"{head} {{\n{body}\nreturn %r : {result}\n}}\n{spelt_out(rest)}"

    return function


@pytest.fixture
def evaluate(function):
    def evaluate(body, parameters="", *arguments, rest=""):
        printed = str(fw.parse(function(body, parameters, rest)))  # so what is read must also be sound as HLO text
        return fw.compile(printed, target="interpreter")(*arguments)

    return evaluate
