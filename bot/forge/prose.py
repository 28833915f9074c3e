"""What people see of the markdown on GitHub."""

from itertools import accumulate

from markdown_it import MarkdownIt


def visible(markdown: str) -> str:
    """Without HTML comments, where words for a model could hide. In a code block they show."""
    text = markdown.replace("\r\n", "\n").replace("\r", "\n")
    if "<!--" not in text:
        return text.strip()
    starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    blocks = [
        (token.type, range(starts[token.map[0]], starts[token.map[1]]))
        for token in MarkdownIt().disable("inline").parse(text)
        if token.map and token.type in ("fence", "code_block", "html_block")
    ]
    kept, position = [], 0
    while (opening := text.find("<!--", position)) >= 0:
        block = next((kind for kind, span in blocks if opening in span), "text")
        closing = text.find("-->", opening + 2)
        if block == "html_block" or (block == "text" and closing >= 0):
            kept.append(text[position:opening])
            position = closing + 3 if closing >= 0 else len(text)
        else:
            kept.append(text[position : opening + 4])
            position = opening + 4
    return "".join([*kept, text[position:]]).strip()
