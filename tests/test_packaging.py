import configparser
import re

from packaging.requirements import Requirement

from tests.processes import ROOT

SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")


def versions(lines, name):
    (found,) = (x for x in map(Requirement, lines.strip().splitlines()) if x.name == name)
    return found.specifier


def test_adding_onnx_never_lowers_jax_under_its_plugin():
    extras = SETUP["options.extras_require"]
    assert len({versions(extras[name], "jax") for name in ("cuda", "tpu", "onnx")}) == 1


def test_colabs_protobuf_is_replaced():
    assert "5.29.6" not in versions(SETUP["options"]["install_requires"], "protobuf")


def test_the_notebooks_advice_keeps_the_limit_on_jax():
    notebook = (ROOT / "notebooks/fbjax.ipynb").read_text("utf-8")
    advised = re.findall(r"jax\[(?:cuda12|tpu)\][^']*", notebook)
    assert advised == [SETUP["options.extras_require"][extra] for extra in ("cuda", "tpu")]
