"""The passes for Paddle models."""

from opdef.rewrite import Pass

PASSES: tuple[Pass, ...] = ()
