"""A taxonomy for Stanford Cars: the body type."""

from collections.abc import Sequence

from fbjax.inference.taxonomy import Taxonomy
from fbjax.system.errors import DataError

_BODIES = ("Cab", "Convertible", "Coupe", "Hatchback", "Minivan", "SUV", "Sedan", "Van", "Wagon")
# The 16 names that give no body type before their year. These are model-labelled.
_ASSIGNED = {
    "Acura TL Type-S 2008": "Sedan",
    "Acura Integra Type R 2001": "Coupe",
    "Buick Regal GS 2012": "Sedan",
    "Chevrolet Corvette ZR1 2012": "Coupe",
    "Chevrolet Corvette Ron Fellows Edition Z06 2007": "Coupe",
    "Chevrolet HHR SS 2010": "Wagon",
    "Chevrolet Cobalt SS 2010": "Coupe",
    "Chevrolet TrailBlazer SS 2009": "SUV",
    "Chrysler 300 SRT-8 2010": "Sedan",
    "Dodge Challenger SRT8 2011": "Coupe",
    "Dodge Charger SRT-8 2009": "Sedan",
    "FIAT 500 Abarth 2012": "Hatchback",
    "Ford Ranger SuperCab 2011": "Cab",
    "Infiniti G Coupe IPL 2012": "Coupe",
    "Jaguar XK XKR 2012": "Coupe",
    "Lamborghini Gallardo LP 570-4 Superleggera 2012": "Coupe",
}


def _body(name: str) -> str:
    words = name.replace("_", " ").casefold().split()
    assigned = {key.casefold(): body for key, body in _ASSIGNED.items()}
    named = [body for body in _BODIES if [body.casefold()] == words[-2:-1]]
    if body := assigned.get(" ".join(words), "".join(named)):
        return body
    raise DataError(f"{name} is not a class of Stanford Cars. For others, use experiments.images.")


def body_taxonomy(class_names: Sequence[str]) -> Taxonomy:
    """Groups names such as 'Audi S5 Coupe 2012' into nine body types."""
    return Taxonomy.from_groups(class_names, list(map(_body, class_names)))
