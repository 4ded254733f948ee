import pytest

import fbjax
from fbjax.photos.datasets.taxonomy_file import read_taxonomy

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
    "COCO": "id,category,supercategory\n1,crème_brûlée,food\n2,oak,tree\n3,pie,food".encode(),
    "codes": "class,coarse_id,coarse_name\ncrème_brûlée,0,food\noak,1,tree\npie,0,food".encode(),
    "long headers": ("Mine,2026\nclass,group,group notes\n" + PLAIN.replace("\n", ",x\n")).encode(),
    "wide": ("," * 150_000 + "\n" + PLAIN * 5_000).encode(),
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
        ("class,latin,code\ncrème_brûlée,a,0\noak,b,1\npie,c,0", "the group .'latin', 'code'"),
    ],
)
def test_a_missing_or_doubled_class_is_named(tmp_path, text, cause):
    (tmp_path / "groups.csv").write_text(text, "utf-8")
    with pytest.raises(fbjax.DataError, match=cause):
        read_taxonomy(tmp_path / "groups.csv", CLASSES)


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        (",class,group\n0,2,animal\n1,0,vehicle\n2,1,animal", "vehicle animal animal"),
        (",0,1\n0,2,animal\n1,0,vehicle\n2,1,animal", None),
        (
            "id,category,supercategory\n0,van,vehicle\n1,dog,animal\n2,cat,animal",
            "vehicle animal animal",
        ),
        ("class,latin,coarse_label\n0,carrus,1\n1,canis,0\n2,felis,0", "1 0 0"),
        ("digit,coarse_label\n0,1\n1,0\n2,0", "1 0 0"),
        ("0,2,animal\n1,0,vehicle\n2,1,animal", None),
        ("id,category,kind\n0,van,vehicle\n1,dog,animal\n2,cat,animal", None),
        (",class,group\n0,2,animal\n1,0,vehicle\n2,7,animal", None),
    ],
)
def test_numbered_classes_get_the_right_groups_or_a_message(tmp_path, text, groups):
    (path := tmp_path / "groups.csv").write_text(text)
    if groups:
        assert read_taxonomy(path, "012") == fbjax.Taxonomy.from_groups("012", groups.split())
    else:
        with pytest.raises(fbjax.DataError, match=r"several columns|no group for 1|two groups"):
            read_taxonomy(path, "012")


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "groups.csv").write_text(PLAIN * 300_000, "utf-8")
    with pytest.raises(fbjax.DataError, match="limit of 10 MB"):
        read_taxonomy(tmp_path / "groups.csv", CLASSES)
