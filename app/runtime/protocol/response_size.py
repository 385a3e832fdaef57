"""Lambda's response size limit, which counts a body after it is escaped as a JSON string."""

_DEL_BYTE = 0x7F
# The bytes that escaping adds to a character of compact JSON, by the character's first byte in UTF-8.
_ADDED_BYTES = (
    {ord('"'): 1, ord("\\"): 1, _DEL_BYTE: 5}
    | dict.fromkeys(range(0xC0, 0xE0), 4)
    | dict.fromkeys(range(0xE0, 0xF0), 3)
    | dict.fromkeys(range(0xF0, 0xF8), 8)
)
_ADDED_BYTES_TABLE = bytes(_ADDED_BYTES.get(byte, 0) for byte in range(256))
_UNESCAPED_BYTES = bytes(byte for byte in range(256) if byte not in _ADDED_BYTES)


def measure_escaped_size(part: bytes) -> int:
    """For compact JSON, equals `len(json.dumps(part.decode()))` without building that string."""
    return len(part) + len('""') + sum(part.translate(_ADDED_BYTES_TABLE, _UNESCAPED_BYTES))


def estimate_escaped_size(part: bytes) -> int:
    """Return an upper bound of `measure_escaped_size(part)`, in far less time than measuring takes."""
    if _DEL_BYTE in part:
        max_escape_factor = 6  # DEL becomes \u007f.
    elif part.isascii():
        max_escape_factor = 2  # A quote or a backslash gets a backslash.
    else:
        max_escape_factor = 3  # Two bytes of UTF-8 become six, and four become twelve.
    return len(part) * max_escape_factor + len('""')


class ResponseSizeBudget:
    """The bytes that one response still has available."""

    def __init__(self, size: int) -> None:
        self._available_bytes = size
        # Measuring takes time, so a part counts as its worst case until that could matter.
        self._estimated_parts: list[bytes] = []

    def try_reserve(self, part: bytes, framing_bytes: int = 1) -> bool:
        """Reserve the escaped size of `part`. False if it does not fit."""
        estimate = estimate_escaped_size(part) + framing_bytes
        if estimate <= self._available_bytes:
            self._estimated_parts.append(part)
            self._available_bytes -= estimate
            return True
        self._correct_estimates()
        if len(part) > self._available_bytes:
            return False
        size = measure_escaped_size(part) + framing_bytes
        if size > self._available_bytes:
            return False
        self._available_bytes -= size
        return True

    def _correct_estimates(self) -> None:
        for part in self._estimated_parts:
            self._available_bytes += estimate_escaped_size(part) - measure_escaped_size(part)
        self._estimated_parts.clear()
