from importlib.resources import files
from pathlib import Path

from project.surface import surface

RELEASED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())


def test_everything_that_was_released_is_still_there():
    assert RELEASED - set(surface()) == set()


def test_nothing_becomes_public_by_accident():
    assert set(surface()) - RELEASED == set(), "If these are meant to stay for good, add them to surface.txt."


def test_the_package_says_that_it_is_typed():
    assert files("retinue").joinpath("py.typed").is_file()
