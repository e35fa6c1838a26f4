import pytest

from retailkit import RetailkitError
from retailkit.synth import load_recipe


@pytest.mark.parametrize(
    ("level", "count", "rate", "length", "sigma", "padded"),
    [
        ("E", (1, 2), (0.5, 0.9), ((0, 0), (5, 14)), 5, False),
        ("M", (2, 3), (0.9, 1.1), ((5, 14), (25, 39)), 5, False),
        ("mp", (2, 3), (0.9, 1.1), ((5, 14), (25, 39)), 5, True),
        ("H", (4, 7), (1.1, 1.5), ((25, 39), (70, 79)), 10, False),
    ],
)
def test_the_levels_are_the_papers(level, count, rate, length, sigma, padded):
    recipe = load_recipe(level)
    assert (recipe.hands.count, recipe.hands.size_rate, recipe.blur.length) == (count, rate, length)
    assert (recipe.noise.sigma, recipe.padding.enabled, recipe.blur.direction) == ((sigma, sigma), padded, (0, 0))


def test_extending_changes_only_what_is_named(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "M"\n[blur]\ndirection = "any"')
    (tmp_path / "shop.toml").write_bytes(b'\xef\xbb\xbfextends = "base.toml"\r\n[hands]\r\ncount = 1\r\n')
    recipe = load_recipe(tmp_path / "shop.toml")
    assert (recipe.name, recipe.hands.count, recipe.hands.size_rate) == ("shop", (1, 1), (0.9, 1.1))
    assert (recipe.blur.direction, recipe.blur.length) == ((0, 180), ((5, 14), (25, 39)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[blur]\nlenght = 5", r"unknown key blur\.lenght \(did you mean length\?\); allowed: length, unit"),
        ('extend = "M"', r"did you mean extends"),
        ("[blur]\ndirection = 'up'", r"blur\.direction cannot be 'up'; allowed: \"horizontal\""),
        ("[blur]\nlength = 0.1", r"blur: length cannot be 0.1; allowed: whole pixels"),
        ('extends = "M"\n[blur]\nunit = "relative"', r"blur: length cannot be 5 .* 0 to 1"),
        ("[hands]\ncount = [3, 1]", r"hands\.count cannot be \[3, 1\]; allowed: .*\[low, high\]"),
        ("[hands]\ncount = true", r"hands\.count cannot be True"),
        ("[noise]\nsigma = nan", r"noise\.sigma cannot be nan; allowed: a number from 0 to 100"),
        ("noise = 5", r"noise cannot be 5; allowed: a \[noise\] table"),
        ('name = "../up"', r"name cannot be '\.\./up'"),
        ('extends = "X"', "allowed: E, M, MP, H"),
        ('extends = "mine.toml"', "extends itself"),
        ("[blur", "not valid TOML"),
        ("version = 2", "upgrade retailkit"),
    ],
)
def test_a_mistake_names_the_key_and_what_is_allowed(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(RetailkitError, match=rf"mine\.toml: .*{message}"):
        load_recipe(tmp_path / "mine.toml")


@pytest.mark.parametrize("text", ["", "# later\n", "[blur]\n"])
def test_an_empty_recipe_is_an_error(cli, source, tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    assert "mine.toml: is an empty recipe" in cli("synth", source, "-o", "out", "--recipe", "mine.toml", code=2).stderr
    assert not (tmp_path / "out").exists()
