"""The client against the example frames of the manual."""

import re
from pathlib import Path

from sbfm_bench.wire import Frame, Kind, Terms, hello

PAGE = (Path(__file__).parents[3] / "docs/reference/wire.md").read_text(encoding="utf-8")
*FOUND, (_, LONGER_ACCEPT) = re.findall(r"^(\w+): .*\n((?:[0-9A-F]{2}\s)+)", PAGE, re.M)
EXAMPLES = {name: bytes.fromhex(digits) for name, digits in FOUND}


def test_every_example_is_read_and_written_again():
    frames = {name: Frame.decode(encoded[:-1]) for name, encoded in EXAMPLES.items()}
    assert [frame.kind for frame in frames.values()] == list(Kind)
    assert {name: frame.encode() for name, frame in frames.items()} == EXAMPLES
    assert frames["Observations"] == Frame(Kind.OBSERVATIONS, 7, 3, 258, b"\0\0\xc0\x3f")
    assert frames["Hello"].body == hello(0x04030201, 100, {"intensity": "nominal"}, {})
    statistics = ("mean", "q05", "q50", "q95")
    expected = Terms(0x04030201, 10, "<f4", 1, "<f2", 1, statistics, (10,), ("intensity",))
    assert Terms.decode(frames["Accept"].body) == expected
    longer = Frame.decode(bytes.fromhex(LONGER_ACCEPT)[:-1])
    assert Terms.decode(longer.body).statistics == (*statistics, "q99", "above")


def test_no_damaged_or_shortened_frame_is_believed():
    encoded = EXAMPLES["Answers"][:-1]
    for index in range(len(encoded)):
        assert Frame.decode(encoded[:index]) is None
        assert Frame.decode(encoded[:index] + bytes([encoded[index] ^ 0x40]) + encoded[index + 1 :]) is None
