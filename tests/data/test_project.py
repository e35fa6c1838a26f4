import pytest

from retailkit import RetailkitError
from retailkit.data import Project


def products(tmp_path, data):
    project = Project.create(tmp_path)
    (tmp_path / "products.csv").write_bytes(data)
    return [(product.name, product.barcode) for product in project.products()]


@pytest.mark.parametrize(
    "data",
    [
        'name,barcode\n"Café, 1l",00123\nmilk,\n'.encode(),
        "\ufeffShop list\r\n\r\nBarcode;Product Name;note\r\n00123;Café, 1l;x\r\n;;\r\n;milk\r\n".encode(),
        'code\tproduct_name\tbrands\n00123\tCafé, 1l\t"A\n\tmilk\t\n'.encode(),
        'ID,Type,SKU,"GTIN, UPC, EAN, or ISBN",Name,Published\n1,simple,,00123,"Café, 1l",1\n2,,,,milk,1'.encode(),
        'Handle,Title,Variant Barcode,Image Src\na,"Café, 1l",\'00123,a.jpg\na,,,b.jpg\nb,milk,,'.encode(),
        'NAME\tBARCODE\nCafé, 1l\t="00123"\nmilk\n'.encode("utf-16"),
    ],
)
def test_products_as_people_save_them(tmp_path, data):
    assert products(tmp_path, data) == [("Café, 1l", "00123"), ("milk", "")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"cola,1\n", "no header"),
        (b"name,barcode\ncola,1\nCola,\n", ":3: the same name as on line 2"),
        (b"name,barcode\ncola,1\nmilk,001\n", ":3: the same barcode as on line 2"),
        (b"name,barcode\ncola,7.31E+12\n", ":2: a spreadsheet rounded"),
        (b"name,barcode\ncola, 1l,123\n", ":2: more cells"),
        (b"name,barcode\ncaf\xe9,1\n", ":2: is not UTF-8"),
    ],
)
def test_ambiguous_products_name_the_line(tmp_path, data, message):
    with pytest.raises(RetailkitError, match=message):
        products(tmp_path, data)


def test_a_project_is_found_from_inside_and_never_overwritten(tmp_path):
    Project.create(tmp_path)
    (tmp_path / "retailkit.toml").write_text("seed = 7")
    Project.create(tmp_path)
    assert Project.find(tmp_path / "source").settings.seed == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sead = 1", r"unknown key sead \(did you mean seed\?\)"),
        ("[[cameras]]\nname = 'a'", r"cameras\[1\]\.source is missing"),
        ('hands = "C:\\Users"', "single quotes"),
        ("version = 2", "upgrade retailkit"),
    ],
)
def test_mistakes_in_the_settings(tmp_path, text, message):
    (tmp_path / "retailkit.toml").write_text(text)
    with pytest.raises(RetailkitError, match=message):
        Project.open(tmp_path)
