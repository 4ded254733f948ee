"""Names and groups for ImageNet's classes, whose ids are offsets into WordNet 3.0's nouns."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fbjax.inference.taxonomy import Taxonomy

# Everyday words, as word.sense. The choice is model-labelled; what falls under each is WordNet's.
_GROUPS = """
    dog.1 cat.1 big_cat.1 wolf.1 fox.1 wild_dog.1 bear.1 musteline_mammal.1 monkey.1 ape.1 lemur.1
    ungulate.1 antelope.1 swine.1 elephant.1 rodent.1 leporid.1 whale.2 marsupial.1 bird.1 snake.1
    lizard.1 turtle.2 crocodilian_reptile.1 frog.1 salamander.1 fish.1 shark.1 insect.1 beetle.1
    butterfly.1 arachnid.1 spider.1 crustacean.1 crab.1 mollusk.1 coelenterate.1 echinoderm.1 worm.1
    fungus.1 flower.1 person.1 fruit.1 vegetable.1 bread.1 dish.2 dessert.1 beverage.1 vehicle.1
    car.1 truck.1 bus.1 bicycle.1 locomotive.1 sailing_vessel.1 ship.1 boat.1 aircraft.1
    musical_instrument.1 timepiece.1 weapon.1 optical_instrument.1 computer.1 electronic_equipment.1
    telephone.1 camera.1 home_appliance.1 lamp.1 fastener.2 tool.1 cooking_utensil.1
    writing_implement.1 container.1 bottle.1 bag.1 box.1 ball.1 sports_equipment.1 furniture.1
    toiletry.1 clothing.1 headdress.1 footwear.2 armor.1 piece_of_cloth.1 building.1 dwelling.1
    shop.1 bridge.1 fence.1 roof.1 geological_formation.1
"""


class _Synset(NamedTuple):
    word: str
    hypernyms: list[int]


def _records(path: Path) -> Iterator[list[str]]:
    for line in path.read_text("latin-1").splitlines():
        if not line.startswith(" "):
            yield line.partition("|")[0].split()


def licence(folder: Path) -> str:
    """The notice at the head of WordNet's files, which must go with whatever is made from them."""
    lines = (folder / "data.noun").read_text("latin-1").splitlines()
    return "".join(x.strip().partition(" ")[2] + "\n" for x in lines if x.startswith(" "))


def imagenet_taxonomy(folder: Path, ids: Sequence[str]) -> Taxonomy:
    """Each class, such as n02084071, joins the nearest group above it, or else stands alone."""
    synsets = {
        int(x[0]): _Synset(
            x[4].replace("_", " "), [int(x[i + 1]) for i, y in enumerate(x) if y in ("@", "@i")]
        )
        for x in _records(folder / "data.noun")
    }
    senses = {x[0]: x[-int(x[2]) :] for x in _records(folder / "index.noun")}
    groups = {
        int(senses[word][int(sense) - 1]): word.replace("_", " ")
        for word, sense in (name.split(".") for name in _GROUPS.split())
    }

    def group(offset: int) -> str | None:
        level = [offset]
        while level and not (found := [groups[x] for x in level if x in groups]):
            level = [above for x in level for above in synsets[x].hypernyms]
        return found[0] if level else None

    def name(offset: int) -> str:  # A crane is a bird, and a machine too.
        word, above = synsets[offset]
        return f"{word} ({synsets[above[0]].word})" if uses[word.lower()] > 1 else word

    offsets = [int(x.removeprefix("n")) for x in ids]
    uses = collections.Counter(synsets[x].word.lower() for x in offsets)
    return Taxonomy.from_groups([name(x) for x in offsets], [group(x) or name(x) for x in offsets])
