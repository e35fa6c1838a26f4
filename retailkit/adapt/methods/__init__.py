"""The methods of adaptation. A new one is a `Method` in a file of its own, named here and in `recipe.MethodName`."""

from retailkit.adapt.methods.dcc import Dcc
from retailkit.adapt.methods.labelled import SourceOnly, Supervised
from retailkit.adapt.methods.method import Method
from retailkit.adapt.methods.sdat import Sdat, SdatNvc

__all__: list[str] = []

METHODS: dict[str, type[Method]] = {
    "source-only": SourceOnly,
    "supervised": Supervised,
    "sdat": Sdat,
    "sdat-nvc": SdatNvc,
    "dcc": Dcc,
}
