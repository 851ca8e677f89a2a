"""Protobuf's encoding, for messages that no rrun would write."""
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def ledger_of(rows, now_s):
    """Ten users have each run one job on each of as many past days as it takes."""
    today_ms = int(now_s * 1000) // DAY_MS * DAY_MS
    return field(1, 1) + b"".join(
        field(3, field(1, today_ms - (10 + n // 10) * DAY_MS) + field(2, DAY_MS)
              + field(4, b"user%d" % (n % 10)) + field(5, 1) + field(6, HOUR_MS))
        for n in range(rows))
