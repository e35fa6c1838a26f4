"""The methods of adaptation. To add one, write a `Method` and its settings in a module here, and name it below."""

from pkgutil import resolve_name

from retailkit.adapt.methods.method import Method

_CLASSES = {
    "source-only": "baselines:SourceOnly",
    "supervised": "baselines:Supervised",
    "sdat": "sdat:Sdat",
    "sdat-nvc": "sdat:SdatNvc",
    "dcc": "dcc:Dcc",
}
METHODS: dict[str, type[Method]] = {name: resolve_name(f"{__name__}.{place}") for name, place in _CLASSES.items()}
