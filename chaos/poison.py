"""Payloads that stopped the first release, at their full size."""

NUL_CHARSET = "text/plain; charset=utf-16\0"
COMPOSE_ALIKE = b'{"\\u00e9":0,"e\\u0301":' * 60 + b"0" + b"}" * 60


def changing_ids(lap: int) -> bytes:
    """6,000 ids at the end of a long path, in about 80 KB."""
    letters = str.maketrans("0123456789", "abcdefghij")
    ids = ",".join(f'"{str(number).translate(letters)}_id":{lap}' for number in range(6000))
    return (f'{{"{"a" * 40}":' * 100 + f"{{{ids}}}" + "}" * 100).encode()


def deep_array(lap: int, size: int = 900_000) -> bytes:
    return b"[" * 100 + b",".join([b"%d" % (lap % 10)] * (size // 2)) + b"]" * 100
