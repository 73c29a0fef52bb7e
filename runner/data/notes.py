"""What reading a source passed over, for the user to see."""

from runner.phrases import some


class Notes:
    """Things passed over for one reason share a line, so a thousand of them stay readable."""

    def __init__(self) -> None:
        self._passed: dict[str, dict[str, None]] = {}
        self._remarks: list[str] = []

    def pass_over(self, name: str, reason: str) -> None:
        self._passed.setdefault(reason, {})[name] = None

    def add(self, remark: str) -> None:
        self._remarks.append(remark)

    def lines(self) -> list[str]:
        return [f"passed over {some(list(names))}: {why}" for why, names in self._passed.items()] + self._remarks
