import pytest

from streamxml.errors import StateError
from streamxml.state.remote import Remote


def test_a_password_in_the_url_reaches_no_message(tmp_path):
    remote = Remote("memory://user:hunter2@store/models")
    assert remote.name.endswith("store/models")
    with pytest.raises(StateError, match=r"store/models/00000001\.snapshot") as raised:
        remote.fetch("00000001.snapshot", "tag", tmp_path)
    assert "hunter2" not in f"{remote.name} {raised.value}"
