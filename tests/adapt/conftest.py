import shutil

import pytest

from retailkit.adapt import train_classifier
from tests.adapt.samples import write_domain, write_shop


@pytest.fixture
def shop(tmp_path):
    return write_shop(tmp_path)


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    root = write_shop(tmp_path_factory.mktemp("trained"))
    write_domain(root / "open", ("cola", "milk", "tea", "soap"), count=6, seed=9)
    train_classifier(root / "photos", root / "crops", root / "run", recipe=root / "tiny.toml")
    train_classifier(root / "photos", root / "open", root / "dcc", recipe=root / "tiny.toml", method="dcc")
    return root


@pytest.fixture
def trained(_trained, tmp_path):
    """A shop with the runs `run` and `dcc`, moved since they were trained."""
    return shutil.copytree(_trained, tmp_path, dirs_exist_ok=True)
