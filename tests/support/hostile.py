"""Inputs that are small to write and costly to check."""

SLOW_PATTERN = r"^(\w|\w\w|\s)+$"
SENTENCE = "Where is the order that I placed with you on the first Monday of last month " * 2 + "?"


def nested(depth, key):
    value = {}
    for _ in range(depth):
        value = {key: value}
    return value


def doubling(keyword, last):
    """Return a schema in which each of 40 levels applies the next one twice."""
    levels = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    return {"$ref": "#/$defs/d0", "$defs": {**levels, "d40": last}}
