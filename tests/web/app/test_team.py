"""Several people at one server, each with a link of their own."""

import re

import httpx
import pytest

from ida.cli.web import open_app
from ida.errors import SettingsError
from ida.project.invitations import Invitations
from ida.project.people import current_user
from tests.projects import history

GUESTS = ("north desk", "south desk")
FOR_GUESTS = {
    "GET /",
    "GET /api/state",
    "GET /api/classes",
    "GET /api/questions",
    "POST /api/answers",
    "POST /api/undo",
    "GET /api/images/{digest}/{size}",
}


@pytest.fixture
def team(serve, project):
    served = serve(project, invitations=Invitations(project))
    assert served.settled()["stage"] == "ready"
    return served


@pytest.fixture
def guest(team):
    """Gives a client with that guest's link."""
    clients = []

    def invited(name):
        headers = {"Authorization": f"Bearer {team.session.invitations.invite(name)}"}
        clients.append(httpx.Client(base_url=team.url, headers=headers, timeout=60))
        return clients[-1]

    yield invited
    for client in clients:
        client.close()


def asked(client, role="train"):
    return [item["id"] for item in client.get(f"api/questions?role={role}").json()["upcoming"]]


def answer(client, image, label, origin="teach"):
    body = {"origin": origin, "answers": [{"id": image, "label": label}]}
    return client.post("api/answers", json=body)


def test_three_people_and_a_kill_store_exactly_what_each_gave(project, open_tab, start, truth):
    invites = [word for name in GUESTS for word in ("--invite", name)]
    server, *links = start(project, "--port", "0", *invites, links=3)
    names = current_user(project), *GUESTS
    tabs = {name: open_tab(link, person=name) for name, link in zip(names, links, strict=True)}
    given = set()

    def take_turns(screen, rounds):
        for tab in tabs.values():
            tab.go(screen)
            tab.page.wait_for_selector(
                f"h1:has-text('{'random' if screen == 'Check' else 'this'}')"
            )
        for _ in range(rounds):
            assert len({tab.shown() for tab in tabs.values()}) == 3
            for name, tab in tabs.items():
                label = truth[tab.shown()]
                given.add((name, tab.type(label), label))

    take_turns("Teach", 3)
    assert all("token" not in tab.page.url for tab in tabs.values())
    assert tabs[GUESTS[0]].page.locator("nav a:visible").all_inner_texts() == ["Teach", "Check"]
    server.kill()
    server.wait()
    for tab in tabs.values():
        tab.page.wait_for_selector(".banner:has-text('does not answer')")
    start(project, "--port", re.search(r":(\d+)/", links[0])[1], "--host", "127.0.0.1")
    for tab in tabs.values():
        tab.page.wait_for_selector(".banner:empty", state="attached")
    take_turns("Teach", 2)
    take_turns("Check", 3)

    stored = history(project).given
    assert {(a.labeller, image, a.name) for image, own in stored.items() for a in own} == given
    assert len(stored) == len(given) == 24

    open_app(project, revoke=[GUESTS[0]])
    tabs[GUESTS[0]].page.wait_for_selector(".banner:has-text('Your link no longer works')")
    assert tabs[GUESTS[1]].press("1")


def test_every_route_with_no_link_a_revoked_one_and_a_guests(team, guest):
    invited, revoked = map(guest, GUESTS)
    assert revoked.get("api/state").is_success
    team.session.invitations.revoke(GUESTS[1])
    image = asked(invited)[0]
    values = {"digest": image, "size": "screen", "step": "register", "what": "answers"}
    routes = {
        f"{method.upper()} {path}"
        for path, methods in team.app.openapi()["paths"].items()
        for method in methods
    }
    assert routes > FOR_GUESTS and len(routes) > 25
    files = {"GET /static/main.js", "GET /labeller/dom.js"}
    for route in routes | files:
        method, path = route.format(**values).split()
        assert httpx.request(method, team.url + path).status_code == 401, route
        assert revoked.request(method, path).status_code == 401, route
        status = invited.request(method, path).status_code
        assert status in ((200, 422) if route in FOR_GUESTS | files else (403,)), route
    assert not history(team.folder).given


def test_a_guest_reaches_no_path_and_nobody_elses_answers(team, guest, demo):
    one, other = map(guest, GUESTS)
    first = asked(one)[0]
    answer(one, first, "rivet").raise_for_status()
    routes = "state", "classes", "questions?role=train", "questions?role=check"
    seen = "".join(other.get(f"api/{route}").text for route in routes)
    for secret in (str(demo.parent), "belt", ".jpg", team.folder.name, GUESTS[0], first, "rivet"):
        assert secret not in seen
    assert other.get(f"api/images/{first}/screen").status_code == 404
    assert answer(other, first, "nut").status_code == 400
    own = asked(other)[0]
    for origin in ("browse", "review"):
        assert answer(other, own, "nut", origin).status_code == 403
    assert other.post("api/answers", json={"origin": "teach", "retract": [own]}).status_code == 403
    assert other.post("api/undo", json={"origin": "teach"}).status_code == 400
    assert team.get("review")["proposals"] == [["rivet", 1]]


def test_only_a_small_share_is_asked_twice_and_measures_agreement(team, guest, truth):
    clients = [guest(name) for name in GUESTS]
    for client in clients * 30:
        while not (images := asked(client)):
            team.settled()
        # One of them takes every image for a nut.
        label = truth[images[0]] if client is clients[0] else "nut"
        answer(client, images[0], label).raise_for_status()
    twice = [image for image, own in history(team.folder).given.items() if len(own) > 1]
    assert 2 <= len(twice) <= 4
    review = team.get("review")
    agreed = sum(truth[image] == "nut" for image in twice)
    rows = [(row["answers"], row["compared"], row["agreed"]) for row in review["labellers"]]
    assert rows == [(30, len(twice), agreed)] * 2
    assert review["conflicts"]["total"] == len(twice) - agreed


def test_a_guest_cannot_take_the_owners_name(project):
    with pytest.raises(SettingsError, match="Your own answers"):
        Invitations(project).invite(current_user(project).upper())
