import re

from support.shared import ROOT


def test_the_examples_in_the_manual_run():
    examples = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "operators.md").read_text(encoding="utf-8"), re.S
    )
    assert examples
    exec("\n".join(examples), {})
