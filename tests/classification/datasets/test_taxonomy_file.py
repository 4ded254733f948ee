import pytest

import fbjax
from fbjax.classification.datasets.taxonomy_file import read_taxonomy

CLASSES = ["crème_brûlée", "oak", "pie"]
PLAIN = "crème_brûlée,food\noak,tree\npie,food\n"
FILES = {
    "plain": PLAIN.encode(),
    "mark and header": ("class,group\n" + PLAIN).encode("utf-8-sig"),
    "European Excel": PLAIN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
    "title and gaps": ("My classes,,\n,,\n\nClass,Group,\n" + PLAIN + "\n\n").encode(),
    "other case": '"Crème Brûlée", food\nOAK ,tree\nPie,Food'.encode(),
    "Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "pandas": ",class,kind\n0,crème_brûlée,food\n1,oak,tree\n2,pie,food".encode(),
    "notes": "class,note,Group\ncrème_brûlée,,food\noak,tall,tree\npie,,food".encode(),
    "group first": "food,crème_brûlée\ntree,oak\nfood,pie\ntree,elm".encode(),
}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "groups.csv").write_bytes(content)
    expected = fbjax.Taxonomy.from_groups(CLASSES, ["food", "tree", "food"])
    assert read_taxonomy(tmp_path / "groups.csv", CLASSES) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN.replace("oak", "elm"), "no group for oak"),
        (PLAIN + "pie,tree", "pie in two groups"),
        ("class,group,note\noak,,ask\npie,food,", "crème_brûlée, oak"),
        (PLAIN.replace("\n", ",x\n"), "several columns"),
    ],
)
def test_a_missing_or_doubled_class_is_named(tmp_path, text, cause):
    (tmp_path / "groups.csv").write_text(text, "utf-8")
    with pytest.raises(fbjax.DataError, match=cause):
        read_taxonomy(tmp_path / "groups.csv", CLASSES)
