import shutil

import pytest

from retailkit import Project
from retailkit.adapt import calibrate_run, export_run, train_classifier
from tests.adapt.samples import BRIEF, write_domain, write_shop


@pytest.fixture
def shop(tmp_path):
    return write_shop(tmp_path)


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    root = write_shop(tmp_path_factory.mktemp("trained"))
    write_domain(root / "open", ("cola", "milk", "tea", "soap"), count=6, seed=9)
    for run, target, options in [
        ("run", "crops", {}),
        ("dcc", "open", {"method": "dcc"}),
        ("brief", "crops", {"settings": BRIEF}),
    ]:
        train_classifier(root / "photos", root / target, root / run, recipe=root / "tiny.toml", **options)
    return root


@pytest.fixture
def trained(_trained, tmp_path):
    """A shop with the runs `run`, `dcc` and `brief`, moved since they were trained."""
    return shutil.copytree(_trained, tmp_path, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def exported(_trained, tmp_path_factory):
    """The model of `run`, exported after a calibration and in a project that has barcodes."""
    root = shutil.copytree(_trained, tmp_path_factory.mktemp("exported"), dirs_exist_ok=True)
    Project.create(root)
    (root / "products.csv").write_text("name,barcode,category\ncola,001,Drinks\nmilk,002,Drinks\ntea,003,Drinks\n")
    calibrate_run(root / "run", root / "crops")
    result = export_run(root / "run", root / "model.onnx")
    assert result.checked == 18
    (root / "products.csv").unlink()
    return result.model
