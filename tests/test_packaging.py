import configparser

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
