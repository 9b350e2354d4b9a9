"""How the commands speak of errors."""


class CannotStart(Exception):
    """A fault in the arguments or the installation. The message says what to do."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
