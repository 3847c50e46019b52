"""Users' names as the text of a figure."""

from functools import cache

FONT = 9  # points; every other length is in inches
LONGEST_NAME = 1.7


def literal(text: object, room: float = LONGEST_NAME) -> str:
    """`text` no wider than `room`, and never read as mathematics. It loses its middle, and keeps a final (unit)."""
    whole = "".join(letter if letter.isprintable() else " " for letter in str(text))
    unit = len(whole) - whole.rfind(" (") if whole.endswith(")") and " (" in whole else 0
    shown, kept = whole, min(len(whole), int(30 * room))
    while text_width(shown) > room and kept > 1:
        kept -= 1
        end = kept // 2 if unit > kept - 4 else unit + (kept - unit) // 2
        shown = f"{whole[: kept - end]}…{whole[len(whole) - end :]}"
    return shown.replace("$", r"\$")


def text_width(text: str) -> float:
    return sum(map(_letter_width, text)) * FONT / 72


@cache
def _letter_width(letter: str) -> float:
    """In ems, with a little to spare. A browser finds the letters that the font lacks, mostly one em wide."""
    from matplotlib.font_manager import findfont, get_font

    font = get_font(findfont("DejaVu Sans"))
    font.set_size(100, 72)
    glyph = font.get_char_index(ord(letter))
    return 1.03 * font.load_glyph(glyph).linearHoriAdvance / 65536 / 100 if glyph else 1.15
