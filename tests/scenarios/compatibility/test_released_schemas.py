"""No released field or enum value may lose its name, number or type."""
from pathlib import Path

import pytest
from harness import SOURCE


@pytest.mark.needs("protoc")
@pytest.mark.parametrize("released", sorted(Path(__file__).parent.glob("schema-*.txt")),
                         ids=lambda path: path.stem)
def test_the_schema_has_only_grown(released):
    pytest.importorskip("google.protobuf")
    from schema import lines_of
    assert set(released.read_text().splitlines()) - set(lines_of(SOURCE / "proto")) == set()
