"""Lists the fields and enum values in proto/, one a line. For a new release:

    /usr/bin/python3 schema.py ../../../proto > schema-VERSION.txt
"""
import subprocess
import sys
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field, FileDescriptorSet


def _lines_of(scope, messages, enums):
    for enum in enums:
        yield from (f"{scope}{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for message in messages:
        for field in message.field:
            kind = field.type_name.removeprefix(".rrun.") or Field.Type.Name(field.type)[5:].lower()
            default = f", by default {field.default_value}" if field.default_value else ""
            yield (f"{scope}{message.name}.{field.name} = {field.number}: "
                   f"{Field.Label.Name(field.label)[6:].lower()} {kind}{default}")
        yield from _lines_of(f"{scope}{message.name}.", message.nested_type, message.enum_type)


def lines_of(folder):
    compiled = subprocess.check_output(["protoc", f"-I{folder}", "-o/dev/stdout",
                                        *sorted(Path(folder).glob("*.proto"))])
    return [line for file in FileDescriptorSet.FromString(compiled).file
            for line in _lines_of("", file.message_type, file.enum_type)]


if __name__ == "__main__":
    print(*lines_of(sys.argv[1]), sep="\n")
