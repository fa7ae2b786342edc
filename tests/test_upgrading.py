"""What has to keep working across an upgrade."""

import json
import pickle
import re
from pathlib import Path

import pytest

import syncstream

from .support import ROOT

# Version 0.1.0 raised or built each of these errors, and pickled it. Do not make them again
# with newer code, which would prove nothing.
OLD_ERRORS = json.loads(Path(__file__).with_name("errors_of_0_1_0.json").read_text("utf-8"))


@pytest.mark.parametrize("old", OLD_ERRORS.values(), ids=OLD_ERRORS)
def test_an_error_that_the_first_version_pickled_still_loads(old):
    error = pickle.loads(old["pickle"].encode("latin-1"))
    assert (type(error), str(error)) == (getattr(syncstream, old["class"]), old["message"])
    assert {name: getattr(error, name) for name in old["fields"]} == old["fields"]
    assert vars(error).keys() >= vars(type(error)("new")).keys()  # Later fields have defaults.


def test_the_changelog_has_this_version_as_its_latest():
    versions = re.findall(r"^## (\d\S*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)
    assert versions[0] == syncstream.__version__
