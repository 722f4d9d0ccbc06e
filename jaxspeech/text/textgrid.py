"""Writes an alignment as a Praat TextGrid."""

from collections.abc import Iterator, Mapping, Sequence

Interval = tuple[float, float, str]
"""A start and an end in seconds, and a label."""


def format_textgrid(tiers: Mapping[str, Sequence[Interval]], seconds: float) -> str:
    """Praat's long text format. Intervals come in order, and gaps get empty labels."""
    span = ["xmin = 0", f"xmax = {seconds!r}"]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *span]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, labelled) in enumerate(tiers.items(), 1):
        intervals = list(_without_gaps(labelled, seconds))
        tier = ['class = "IntervalTier"', f"name = {_quote(name)}", *span]
        tier.append(f"intervals: size = {len(intervals)}")
        for i, (start, end, label) in enumerate(intervals, 1):
            fields = f"xmin = {start!r}", f"xmax = {end!r}", f"text = {_quote(label)}"
            tier += [f"intervals [{i}]:", *(f"    {field}" for field in fields)]
        lines += [f"    item [{number}]:", *(f"        {line}" for line in tier)]
    return "\n".join([*lines, ""])


def _without_gaps(intervals: Sequence[Interval], seconds: float) -> Iterator[Interval]:
    done = 0.0
    for start, end, label in [*intervals, (seconds, seconds, "")]:
        yield from (each for each in ((done, start, ""), (start, end, label)) if each[0] < each[1])
        done = end


def _quote(label: str) -> str:
    return '"' + label.replace('"', '""') + '"'
