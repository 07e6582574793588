"""The names that the API server makes from a `generateName`."""

from collections import defaultdict

_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_PAIRS = [first + second for second in _NAME_LETTERS for first in _NAME_LETTERS]
_SUFFIXES = len(_NAME_LETTERS) ** 5
_SUFFIX_STRIDE = 8_868_113  # coprime with the number of suffixes, so none comes twice


class Names:
    """Completes a `generateName`, the same way in every run."""

    def __init__(self) -> None:
        self._suffixes: dict[str, int] = defaultdict(int)

    def generate(self, prefix: str) -> str:
        """Add five letters. They depend only on how often the prefix was used."""
        self._suffixes[prefix] = used = self._suffixes[prefix] + 1
        high, low = divmod(used * _SUFFIX_STRIDE % _SUFFIXES, len(_PAIRS))
        last, middle = divmod(high, len(_PAIRS))
        return f"{prefix}{_PAIRS[low]}{_PAIRS[middle]}{_NAME_LETTERS[last]}"
