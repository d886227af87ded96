from typing import Annotated, Literal

import msgspec
import pytest

from jobspec.decoder_errors import in_plain_words


class Request(msgspec.Struct, rename="pascal"):
    name: Annotated[str, msgspec.Meta(max_length=3)]
    count: Annotated[int, msgspec.Meta(ge=0)] | None = None
    kind: Literal["a"] = "a"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"Count": 1.5}, "Count must be a whole number, not a fraction or a number that large"),
        ({"Count": "1"}, "Count must be a whole number, not text"),
        ({"Count": -1}, "Count must be at least 0"),
        ({"Name": "long"}, "Name must have at most 3 characters"),
        ({"Kind": "b"}, "Kind cannot be 'b'"),
        ({}, "it lacks Name"),
        ([], "it must be an object, not a list"),
    ],
)
def test_a_complaint_names_no_type_of_the_decoders(given, expected):
    with pytest.raises(msgspec.ValidationError) as error:
        msgspec.convert(given, Request)
    assert in_plain_words(error.value, "it") == expected
