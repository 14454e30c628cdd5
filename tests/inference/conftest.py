import pytest

from tercet.errors import ModelError
from tercet.inference.hub import find_model_directory


@pytest.fixture(scope="session")
def download_model():
    def download_or_skip(name):
        try:
            return find_model_directory(name, "--base")
        except ModelError as error:
            pytest.skip(str(error))

    return download_or_skip
