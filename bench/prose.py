"""Generated answers, and a check that posts hold one whole and once."""

import random
import re

_SENTENCE = "the check compared local time with a stored value so each token failed an hour early"


def answer(size: int) -> str:
    """Markdown of about so many bytes. It starts with `Answer` and ends with `Finished`."""
    chance, vocabulary = random.Random(0), _SENTENCE.split()

    def words(count: int) -> str:
        return " ".join(chance.choices(vocabulary, k=count))

    blocks, length = ["Answer follows."], 0
    while length < size:
        mark = f"part{len(blocks)}"
        match len(blocks) % 6:
            case 2:
                block = "\n".join(f"- {mark} {words(8)}" for _ in range(4))
            case 4:
                lines = (f"{mark} = {words(1)}({words(1)})\n" for _ in range(10))
                block = f"```\n{''.join(lines)}```"
            case 5:
                block = f"## {mark} {words(3)}"
            case _:
                block = f"{mark} {words(20)} `{words(1)}` {words(15)} **{words(2)}** {words(10)}."
        blocks.append(block)
        length += len(block) + 2
    return "\n\n".join([*blocks, "Finished."])


def copies(text: str, posts: list[str]) -> int:
    """How often the posts hold the answer: 0 unless all its words are there, in order."""
    wanted, shown = _words(text), _words("\n".join(posts))
    return max(shown.count("Answer follows"), shown.count("Finished")) if wanted in shown else 0


def _words(text: str) -> str:
    return " ".join(re.findall(r"[A-Za-z0-9]+", text))
