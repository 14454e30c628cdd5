"""Library messages go through the `tercet` logger."""

import pytest

EMIT = "from tercet.progress import logger; logger.info('50% done')"
REDIRECT = "import logging, sys; sys.stderr = sys.stdout; "


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("", "50% done\n"),
        ("logging.basicConfig(format='%(name)s: %(message)s'); ", "tercet: 50% done\n"),
        ("logging.getLogger('tercet').addHandler(logging.StreamHandler()); ", "50% done\n"),
        ("logging.getLogger('tercet').setLevel(logging.WARNING); ", ""),
    ],
)
def test_message_is_emitted_once_as_configured(run_python, setup, expected):
    assert run_python("-c", REDIRECT + setup + EMIT) == expected


@pytest.mark.parametrize(("rank", "expected"), [("0", "50% done\n"), ("1", "")])
def test_only_rank_zero_logs(run_python, rank, expected):
    assert run_python("-c", REDIRECT + EMIT, LOCAL_RANK=rank, RANK=rank, WORLD_SIZE="2") == expected
