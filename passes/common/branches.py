"""Replacing a conditional by the branch that runs."""

from opdef.rewrite import Builder, Match, Refuse, Value


def inline_branch(m: Match, new: Builder, block: str) -> dict[Value, Value]:
    node = m.root.node
    if block not in node.blocks or len(node.blocks[block].outputs) != len(node.output_values):
        raise Refuse("the branch does not give each output")
    pairs = zip(node.output_values, new.inline(m.root, block), strict=True)
    return {output: result for output, result in pairs if output.users}
