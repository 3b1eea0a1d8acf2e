"""Wording that findings, verdicts and reports share."""


def counted(amount: object, noun: str, plural: str = "") -> str:
    """`1 row`, `15,000 rows`, `n classes`."""
    number = f"{amount:,}" if isinstance(amount, int) and amount >= 10_000 else str(amount)
    return f"{number} {noun if number == '1' else plural or noun + 's'}"


def size_text(size: float) -> str:
    """`1.5 GiB`, from bytes."""
    for power in range(6, 0, -1):
        if size >= 1024**power:
            return f"{size / 1024**power:.4g} {'KMGTPE'[power - 1]}iB"
    return f"{size:.0f} bytes"
