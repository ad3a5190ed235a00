"""The errors of a faulty pass, and `Refuse`, with which a rule declines a match."""

from opdef.errors import OpdefError


class GuardError(OpdefError, ValueError):
    """A guard does not fit its ops: it leaves out a def item, or names an item that they lack."""


class PassError(OpdefError):
    """A rule raised an exception, or rules never stopped firing."""


class Refuse(Exception):
    """Raise it in a rule to undo the rewrite and report the reason."""
