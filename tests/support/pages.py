"""What tests of the live page and of the reports share."""

MARKUP = "<img src=x onerror=alert(1)></script><b>bold</b>Ü"

_OVERFLOWING = """[...document.querySelectorAll("main *:not(svg *)")]
    .filter((each) => each.getBoundingClientRect().right > innerWidth + 1).length"""


def fits_its_width(page):
    is_narrow = page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return is_narrow and not page.evaluate(_OVERFLOWING)
