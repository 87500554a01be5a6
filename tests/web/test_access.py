import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from ida.errors import SettingsError
from ida.web.access import LocalOnly
from ida.web.listening import address, listen


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Host": "other.example:8421"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
    ],
)
def test_only_its_own_pages_and_programs_are_answered(headers, status):
    (app := FastAPI()).get("/")(lambda: None)
    client = TestClient(LocalOnly(app), base_url="http://127.0.0.1:8421")
    assert client.get("/", headers=headers).status_code == status


def test_a_busy_usual_port_gives_a_free_one_and_a_busy_chosen_one_is_refused():
    with listen(0, 0) as first, listen(None, busy := first.getsockname()[1]) as second:
        assert address(second).startswith("http://127.0.0.1:") and address(second) != address(first)
        assert second.getsockname()[0] == "127.0.0.1"
        with pytest.raises(SettingsError, match=f"Port {busy} is in use"):
            listen(busy, 0)
