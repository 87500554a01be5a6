"""Each screen in a browser. After each, the stored answers are exactly those given."""

import csv
import json
import zipfile

import numpy as np

import ida
from ida.files import file_digest
from tests.projects import fill_in, history, predicted, proven_zoo, read_rows

AWKWARD = ["<img src=x onerror=alert(1)>", '猫 & "قط"', "=1+1", "B", "B-", "very" * 30 + " long"]


def test_teach_by_keys(app, open_tab):
    tab = open_tab(app.url)
    page, keys = tab.page, tab.page.keyboard
    page.wait_for_selector(".tag:text('Not measured')")
    page.click("text=Go to Teach")
    given = {tab.press("2"): "nut", tab.press("0"): "unknown", tab.press("ArrowRight"): None}
    given[tab.type("wing")] = "wing nut"
    given[tab.leave(lambda: keys.down("3"))] = "screw"
    for _ in range(3):
        keys.down("3")
    keys.up("3")
    tab.shown()
    guess = page.get_attribute(".choice.highlighted", "value")
    given[tab.press("Enter")] = guess

    front = tab.shown()
    for _ in range(3):
        tab.press("ArrowLeft")
    assert page.inner_text(".badge") == "Your answer: wing nut"
    assert app.stored() == given
    given[tab.press("1")] = "gear"
    assert tab.shown() == front

    keys.type("rivet\n")
    keys.press("Tab")
    given[tab.press("Enter")] = "rivet"
    page.wait_for_selector(".choice[value=rivet] kbd:text('6')")
    page.reload()
    given[tab.press("6")] = "rivet"
    page.wait_for_selector(".tally:has-text('7 answers. The last changed')")
    assert app.stored() == given and not app.stored("check")


def test_teach_and_check_by_mouse_on_a_phone(app, open_tab, truth):
    tab = open_tab(app.url, width=390)
    page = tab.page
    page.wait_for_selector(".strip img")
    assert tab.fits()
    tab.go("Teach")
    taught = {tab.click(".choice[value=washer]", click_count=2, delay=30): "washer"}
    taught[tab.click("text=None of these")] = "unknown"
    taught[tab.click("text=Skip")] = None
    assert tab.fits() and app.stored() == taught

    tab.go("Check")
    page.wait_for_selector("h1:has-text('random')")
    checked = {}
    for _ in range(3):
        name = truth[tab.shown()]
        checked[tab.click(f".choice[value='{name}']")] = name
    # No model gives this answer, so it is a mistake for certain.
    slipped = tab.shown()
    wrong = "screw" if truth[slipped] in ("gear", "nut", "washer") else "washer"
    checked[tab.click(f".choice[value='{wrong}']")] = wrong
    assert "%" not in page.inner_text(".labeller") and ".jpg" not in page.content()
    assert page.locator(".highlighted").count() == 0
    assert tab.fits() and app.stored("check") == checked

    page.click("text=See the result")
    page.click(f".mistake:has(img[src*='{slipped}'])")
    page.click(f"dialog .choice[value='{truth[slipped]}']")
    page.wait_for_selector(".toast:has-text('1 answer saved')")
    assert tab.fits() and app.stored("check") == checked | {slipped: truth[slipped]}
    for screen, part in (("Browse", ".tile"), ("Ship", ".curve path")):
        tab.go(screen)
        page.wait_for_selector(part, state="attached")
        assert tab.fits()
    assert app.stored() == taught


def test_browse_labels_many_at_once(app, open_tab):
    tab = open_tab(f"{app.url}/#browse")
    page, keys = tab.page, tab.page.keyboard
    images = tab.tiles()
    assert len(images) < app.get("images")["total"]
    seen = [page.inner_text(f"#tile-{place} bdi") for place in range(4)]
    page.click("#tile-1 .select")
    page.click("#tile-3", modifiers=["Shift"])
    page.click("text=Confirm")
    page.wait_for_selector("#tile-3 .answered")
    given = dict(zip(images[1:4], seen[1:], strict=True))
    assert app.stored() == given
    page.wait_for_selector("text=Sort again")
    assert tab.tiles() == images

    page.focus(".tiles")
    for key in ("Shift+ArrowRight", "l"):
        keys.press(key)
    page.wait_for_selector("dialog .choice")
    keys.press("5")
    page.wait_for_selector("#tile-4 .answered")
    assert app.stored() == given | dict.fromkeys(images[3:5], "wing nut")
    page.click(".toast >> text=Undo")
    page.wait_for_selector("text=Undone")
    assert app.stored() == given

    page.click("text=Answered >> nth=-1")
    page.wait_for_selector(".counts:has-text('3 images')")
    assert set(tab.tiles()) == set(given)
    chosen = tab.tiles()[1]
    page.click("#tile-1")
    page.click("text=Find its like")
    page.wait_for_selector("#tile-9")
    view = app.session.view
    x = view.fitted.target_x - view.fitted.target_x.mean(0)
    alike = x[[view.rows[image] for image in tab.tiles()]]
    cosines = (alike @ x[view.rows[chosen]] / alike.norm(dim=1)).numpy()
    assert tab.tiles()[0] == chosen and (np.diff(cosines) < 1e-4).all()

    page.focus(".tiles")
    keys.press("End")
    page.wait_for_selector(f"#tile-{app.get('images')['total'] - 1}.cursor")
    assert page.locator("#tile-0").count() == 0 and app.stored() == given


def test_ship_proves_registers_promotes_rolls_back_and_downloads(app, open_tab, truth, monkeypatch):
    app.answer_truly(truth, "train", rounds=7)
    app.answer_truly(truth, "check", rounds=12)
    given = app.stored(), app.stored("check")
    page = open_tab(f"{app.url}/#ship").page

    def ship(version):
        page.click("button:text-is('Register')")
        page.wait_for_selector(f"text=Registered version {version}.")
        page.click("button:text-is('Promote')")
        page.wait_for_selector(f".versions div:has-text('ChampionVersion {version}')")

    ship(1)
    page.wait_for_selector("text=More checks alone will not prove 5")
    page.fill("input[type=number]", "25")
    page.keyboard.press("Enter")
    page.wait_for_selector(".notice:has-text('at most 25')")
    assert json.loads((app.folder / "certificate.json").read_text())["max_error"] == 25
    ship(2)
    page.click("button:text-is('Roll back to version 1')")
    page.click("dialog button:text-is('Roll back')")
    page.wait_for_selector(".versions div:has-text('ChampionVersion 1')")
    assert page.locator(".history summary").count() == 3
    assert page.is_disabled("form button:text-is('Roll back')")

    def download(title):
        with page.expect_download() as started:
            page.click(f".download:has(span:text-matches('^{title}'))")
        assert title == "Answers" or page.inner_text("p:has-text('These are of') code") in (
            started.value.suggested_filename
        )
        return started.value.path()

    with open(download("Answers"), newline="") as file:
        roles = [row["role"] for row in csv.DictReader(file)]
    assert (roles.count("train"), roles.count("check")) == tuple(map(len, given))
    answered = {row["path"]: row["label"] for row in read_rows(download("Answers"))}
    labels = {row["path"]: row["label"] for row in read_rows(download("Predictions"))}
    assert labels == predicted(app.folder) | answered and len(answered) == sum(map(len, given))
    zipfile.ZipFile(download("Model")).extractall(app.folder.parent / "shipped")
    assert ida.load(app.folder.parent / "shipped" / "model").policy.certificate["max_error"] == 25

    monkeypatch.chdir(app.folder.parent)
    assert page.inner_text(".figure") == f"{ida.evaluate(app.folder).accuracy:.1f}\xa0%"
    assert (app.stored(), app.stored("check")) == given


def test_a_proof_gives_way_only_on_the_persons_word(serve, open_tab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = proven_zoo()
    ida.adapt("zoo", register=True, name="zoo"), ida.promote("zoo")
    fill_in(ida.label("zoo", 4).table, truth.get)
    app = serve(tmp_path / "zoo")
    assert app.settled()["certified"]
    page = open_tab(f"{app.url}/#ship").page
    page.click("button:text-is('Use this one')")
    page.wait_for_selector(".banner:empty", state="attached")
    page.click("button:text-is('Register')")
    page.wait_for_selector("text=Registered version 2.")
    assert not (app.folder / "certificate.json").exists()
    page.click("button:text-is('Promote')")
    page.wait_for_selector(".versions div:has-text('ChampionVersion 1')")
    page.click("button:text-is('Promote without that proof')")
    page.wait_for_selector(".versions div:has-text('ChampionVersion 2')")


def test_set_up_and_200_classes_with_awkward_names(serve, open_tab, tmp_path):
    names = np.array([*AWKWARD, *(f"class_{number}" for number in range(194))])
    random = np.random.default_rng(0)
    centres, labels = 3 * random.normal(size=(200, 24)), np.arange(400) % 200
    source, target = (centres[labels] + random.normal(size=(400, 24)) for _ in range(2))
    np.savez(tmp_path / "source.npz", features=source, labels=names[labels])
    np.savez(tmp_path / "target.npz", features=target)
    app = serve(tmp_path / "<b>new")
    tab = open_tab(app.url, width=390)
    page = tab.page

    page.fill("[name=source]", str(tmp_path / "source.npz"))
    page.fill("[name=target]", str(tmp_path / "nowhere"))
    page.keyboard.press("Enter")
    page.wait_for_selector(".notice.bad:has-text('nowhere')")
    assert tab.fits() and page.input_value("[name=source]") == str(tmp_path / "source.npz")
    page.fill("[name=target]", str(tmp_path / "target.npz"))
    page.keyboard.press("Enter")
    page.click("text=Show all 200 classes")
    assert set(page.locator(".class-row bdi").all_inner_texts()) == set(names) and tab.fits()
    assert page.inner_text(".project") == "<b>new"

    tab.go("Teach")
    given = {tab.type(name): name for name in (*AWKWARD, "class_17")}
    given[tab.type("CLASS 193")] = "class_193"
    given[tab.click(".choice[value=class_150] >> nth=-1")] = "class_150"
    assert tab.fits() and app.stored() == given
    tab.go("Browse")
    page.click("text=Answered >> nth=-1")
    page.wait_for_selector(".counts:has-text('9 images')")
    page.select_option("[aria-label=Class]", AWKWARD[0])
    page.wait_for_selector(".counts:has-text('1 image ')")
    assert tab.tiles() == [next(iter(given))] and tab.fits()


def test_two_tabs_and_a_killed_server_lose_nothing(project, open_tab, start):
    def stored():
        return {image: answer.name for image, answer in history(project).settled.items()}

    server, url = start(project, "--port", "0")
    older, newer = (open_tab(f"{url}/#teach") for _ in range(2))
    assert older.shown() == newer.shown()
    given = {newer.press("1"): "gear", newer.press("2"): "nut"}
    older.page.wait_for_selector(".badge:has-text('Your answer: gear')")
    older.page.wait_for_selector(".recent button >> nth=1")
    older.press("End")
    given[older.press("3")] = "screw"
    server.kill()
    server.wait()
    assert stored() == given

    waiting = older.shown()
    older.page.keyboard.press("4")
    older.page.wait_for_selector(".notice.bad:has-text('earlier answers are kept')")
    older.page.wait_for_selector(".banner:has-text('does not answer')")
    assert older.shown() == waiting
    start(project, "--port", url.rpartition(":")[2])
    older.page.wait_for_selector(".activity:text('Up to date')")
    older.page.wait_for_selector(".banner:empty", state="attached")
    given[older.press("4")] = "washer"
    assert stored() == given


def test_a_colleagues_table_is_taken_in(app, open_tab, tmp_path):
    first, second = ida.label(app.folder, 2, check=True).paths
    rows = [f"{first},nut", f"{second},", "/elsewhere/0.jpg,gear"]
    (table := tmp_path / "to-check (1).csv").write_text("\n".join(["path,label", *rows]))
    page = open_tab(app.url).page
    page.set_input_files("input[type=file]", table)
    page.wait_for_selector(".toast:has-text('Took in 1 answer from to-check (1).csv. 1 row named')")
    page.wait_for_selector(".tag:text('Measured')")
    assert app.stored("check") == {file_digest(first): "nut"}
    assert not app.stored()
