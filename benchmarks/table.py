"""The table, for a terminal and as Markdown."""

_HEADINGS = "Measure", "Ours", "Beside", "Ratio", "Target, at most", "Holds"
_VERDICTS = {True: "yes", False: "NO", None: ""}


def _cells(rows):
    return [_HEADINGS, *((*row[:-1], _VERDICTS[row.holds]) for row in rows)]


def as_text(rows):
    lines = [[cell.replace("`", "") or "-" for cell in line] for line in _cells(rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def as_markdown(rows):
    head, *body = (f"| {' | '.join(line)} |" for line in _cells(rows))
    return "\n".join([head, "|---" * len(_HEADINGS) + "|", *body])
