"""The app over time, in a browser: undo, batches, classes, review, and changes made elsewhere."""

import shutil

import pytest
from PIL import Image

import ida
from ida.tracking.promotion import roll_back
from ida.web.app.forms import typed_names, typed_path
from ida.web.app.wording import in_app
from ida.web.demo import arrivals
from tests.projects import animals, fill_in, history, proven_zoo, write_rows


@pytest.fixture
def zoo(serve, tmp_path, monkeypatch):
    """A project of features that is proven at 5 %, and each row's class."""
    monkeypatch.chdir(tmp_path)
    proven_zoo()
    app = serve(tmp_path / "zoo")
    assert app.settled()["certified"]
    return app


@pytest.mark.parametrize(("screen", "role"), [("teach", "train"), ("check", "check")])
def test_undo_by_key_and_by_button(app, open_tab, screen, role):
    tab = open_tab(f"{app.url}/#{screen}")
    first, second, third = (tab.press(key) for key in "123")
    tab.press("Control+z")
    assert tab.shown() == third and app.stored(role) == {first: "gear", second: "nut"}
    tab.press("ArrowLeft")
    tab.press("4")
    assert app.stored(role)[second] == "washer"
    tab.click("button:text-is('Undo')")
    assert tab.shown() == second and app.stored(role) == {first: "gear", second: "nut"}


def test_teach_says_when_it_no_longer_pays(zoo, open_tab):
    for _ in range(20):
        zoo.settled()
        item = zoo.get("questions", role="train")["upcoming"][0]
        zoo.give({item["id"]: item["guesses"][0][0]}, "teach").raise_for_status()
    page = open_tab(f"{zoo.url}/#teach").page
    page.wait_for_selector(".tally:has-text('20 of its last 20 questions, so more teaching will')")


def test_with_every_image_answered_it_asks_for_no_more(serve, open_tab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    animals("src", 40, 0, labelled=True)
    truth = animals("tgt", 21, 1)
    ida.adapt("src.npz", "tgt.npz", "few")
    for check in (False, True):
        fill_in(ida.label("few", 21, check=check).table, truth.get)
    tab = open_tab(serve(tmp_path / "few").url)
    tab.page.wait_for_selector(".next h2:text('Add a batch of images')")
    tab.go("Teach")
    tab.page.wait_for_selector(".tally:has-text('No image is left')")


def test_the_goal_leads_through_a_second_week_and_a_site(serve, project, demo, open_tab, truth):
    app = serve(project, arrivals=arrivals(demo.parent))
    page = (tab := open_tab(app.url)).page
    page.select_option(".goal select", "20")
    page.wait_for_selector(".next:has-text('more answers in all')")
    assert not page.is_visible(".arrival")
    while (kind := app.get("overview")["step"]["kind"]) in ("teach", "check"):
        app.answer_truly(truth, "train" if kind == "teach" else kind, rounds=2)
    page.wait_for_selector(".next h2:text('Prove 20')")
    assert history(project).goal == 20
    page.click("text=Go to Ship")
    page.click("text=Prove it")
    page.wait_for_selector(".notice:has-text('Proven.')")

    app.get("questions", role="check")
    tab.go("Overview")
    page.click(".arrival:has-text('week-2') button")
    page.wait_for_selector(".slice[data-name=week-2]:has-text('20 checks due')")
    page.wait_for_selector(".notice:has-text('covers only belt, and not week-2')")
    app.answer_truly(truth, "check", rounds=5)
    page.wait_for_selector(".slice[data-name=week-2] .tag:text('Proven')")

    page.click("button:text-is('Add a batch')")
    page.fill("[name=path]", f'"{demo.parent / "images" / "south"}"')
    page.fill("[name=tags]", "site=south")
    page.keyboard.press("Enter")
    page.wait_for_selector(".slice[data-name=south]:has-text('checks due')")
    page.click(".chip:has-text('By site')")
    page.wait_for_selector(".slice[data-name=north]:has-text('312 images')")
    page.click(".slice[data-name=south] b")
    page.wait_for_selector(".tile")
    inputs = app.session.project.state().inputs
    assert set(tab.tiles()) < set(inputs.images["south"])

    tab.go("Overview")
    page.click(".chip:has-text('By batch')")
    page.click(".slice[data-name=south] >> text=Retire")
    page.click("dialog button:text-is('Retire it')")
    page.wait_for_selector("text=Retired: south")
    assert app.settled()["certified"] and app.settled()["batches"] == ["belt", "week-2"]


def test_review_settles_withdraws_and_mends_classes(app, open_tab, truth, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    items = app.get("images", limit=41, order="sure")["items"]
    rows = [(item["path"], truth[item["id"]]) for item in items]
    other = {"gear": "nut"}.get
    ida.adapt(app.folder, labels=write_rows(tmp_path / "day.csv", rows[1:]))
    wrong = [(path, other(label, "gear")) for path, label in rows[:2]]
    ida.adapt(app.folder, labels=write_rows(tmp_path / "night.csv", wrong))
    slip, disputed = items[0]["id"], items[1]["id"]

    page = (tab := open_tab(f"{app.url}/#review")).page
    page.wait_for_selector(f".card:has-text('Suspect answers') [data-id='{slip}']")
    page.wait_for_selector(".entry[data-name=night]:has-text('colleague in 0 of 1')")
    page.click(f".card:has-text('Conflicts: 1') [data-id='{disputed}']")
    page.click(f"dialog .choice[value='{truth[disputed]}']")
    page.wait_for_selector("text=No two people differ")
    page.click(".entry[data-name=night] >> text=Withdraw")
    page.click("dialog button:text-is('Withdraw')")
    page.wait_for_selector(".entry[data-name=night]", state="detached")
    assert app.stored() == {item["id"]: truth[item["id"]] for item in items[1:]}

    page.click(".entry[data-name=screw] >> text=Rename")
    page.keyboard.type("bolt\n")
    page.wait_for_selector(".entry[data-name=bolt]:has-text('was screw')")
    page.click(".entry[data-name=nut] >> text=Drop")
    page.click("dialog button:text-is('Drop it')")
    page.wait_for_selector(".entry[data-name=nut]:has-text('Dropped')")
    tab.go("Teach")
    page.wait_for_selector(".choice[value=bolt]")
    keys = "all => Object.fromEntries(all.map(one => [one.value, one.ariaKeyShortcuts]))"
    digits = {"gear": "1", "bolt": "3", "washer": "4", "wing nut": "5"}
    assert page.eval_on_selector_all(".choice", keys) == digits


def test_an_answer_that_would_end_a_proof_asks_first(zoo, open_tab):
    page = (tab := open_tab(f"{zoo.url}/#browse")).page
    page.click("#tile-0 .select")
    page.click("text=Confirm")
    page.click("dialog:has-text('End the proof of 5') button:text-is('Cancel')")
    assert not zoo.stored() and zoo.settled()["certified"]
    page.click("text=Confirm")
    page.click("dialog button:text-is('End the proof')")
    page.wait_for_selector("#tile-0 .answered")
    tab.go("Ship")
    page.wait_for_selector("text=which has no proof")
    assert "Proven" not in page.inner_text("main") and "have proven" not in page.inner_text("main")


def test_ship_follows_the_name_and_a_rollback_made_elsewhere(zoo, open_tab):
    page = open_tab(f"{zoo.url}/#ship").page
    page.wait_for_selector("text=Register the model to make it")
    page.fill("form.buttons input", "other")
    page.click("button:text-is('Register')")
    page.wait_for_selector("text=Registered version 1.")
    page.click("button:text-is('Promote')")
    page.wait_for_selector("code:text('models:/other@champion')")
    ida.certify("zoo", 4.5)
    ida.adapt("zoo", register=True, name="other")
    ida.promote("other")
    page.wait_for_selector("button:text-is('Roll back to version 1')")
    roll_back("other", zoo.session.workspace)
    page.wait_for_selector(".versions div:has-text('ChampionVersion 1')")


def test_an_open_page_takes_in_a_table_that_is_moved_into_the_folder(app, open_tab, tmp_path):
    table = ida.label(app.folder, 2, check=True).table
    elsewhere = shutil.copy(table, tmp_path)
    page = open_tab(app.url).page
    page.wait_for_selector(".tag:text('Not measured')")
    fill_in(elsewhere, lambda _: "nut")
    shutil.move(elsewhere, table)
    page.wait_for_selector(".tag:text-is('Measured')")
    assert list(app.stored("check").values()) == ["nut", "nut"]


def test_set_up_speaks_the_apps_words_and_takes_what_people_type(
    serve, open_tab, draw_domain, tiny_siglip, tmp_path
):
    source, target = draw_domain(tmp_path / "old", 0), draw_domain(tmp_path / "my field", 1)
    ida.adapt(source, target, tmp_path / "p", backbone="siglip2", weights=tiny_siglip)
    shutil.rmtree(source)
    (target / "cut short.png").write_bytes(b"no image")
    Image.new("RGB", (32, 32)).save(target / "serial-4711.png")
    app = serve(tmp_path / "p")
    page = (tab := open_tab(app.url, width=390)).page
    page.click("text=I only have class names")
    page.fill("[name=names]", "flat, upright")
    page.fill("[name=target]", f'"{target}"')
    for _ in range(2):
        page.press("[name=target]", "Enter")
        fault = page.inner_text(".notice.bad:has-text('cut short.png')")
        assert "--" not in fault and "tick “Go on without" in fault
    page.check("text=Go on without the images that cannot be read >> nth=0")
    page.press("[name=target]", "Enter")
    page.wait_for_selector("text=Class names: flat, upright")
    assert "cut short.png" in page.inner_text("main")

    page.click("text=Change the data")
    page.fill("dialog [name=names]", "flat\nupright\nslanted")
    page.click("dialog button:text-is('Change it')")
    page.wait_for_selector("text=Class names: flat, slanted, upright")

    hidden = app.session.hidden(app.session.view.rows)
    name, image = max(
        (s.path, s.digest) for s in app.session.view.target.samples if s.digest not in hidden
    )
    tab.go("Browse")
    page.fill("[type=search]", name.rpartition("/")[2])
    page.keyboard.press("Enter")
    page.wait_for_selector(f"#tile-0[data-id='{image}']")


def test_progress_ticks_no_step_that_has_not_begun(app, open_tab):
    page = open_tab(app.url).page
    state = app.settled() | {"stage": "fitting", "progress": None}
    page.route("**/api/state?*", lambda route: route.fulfill(json=state))
    page.wait_for_selector(".steps .now:has-text('Read the images')")
    assert page.locator(".steps .done").all_inner_texts() == ["Check the data"]


def test_none_of_these_is_no_class_and_has_no_probability(app, open_tab):
    tab = open_tab(f"{app.url}/#teach", width=390)
    tab.press("0")
    tab.go("Overview")
    page = tab.page
    page.wait_for_selector(".class-row:has-text('None of these')")
    assert page.inner_text(".facts div:has-text('classes') dd") == "5"
    headings = "strips => strips.map(strip => getComputedStyle(strip, '::before').content)"
    assert page.eval_on_selector_all(".strip", headings)[:2] == ['"Source"', '"Target"']
    page.click(".class-row:has-text('None of these')")
    page.wait_for_selector(".tile")
    assert all("%" not in text for text in page.locator(".tile p").all_inner_texts())


def test_browse_keeps_filters_takes_keys_and_selects_a_long_range(zoo, open_tab):
    page = open_tab(f"{zoo.url}/#browse").page
    page.select_option("[aria-label=Order]", "sure")
    page.click("text=Not answered")
    page.reload()
    page.wait_for_selector(".tile")
    assert page.input_value("[aria-label=Order]") == "sure" and page.is_checked("[value=open]")
    total = zoo.get("images")["total"]
    for key in (" ", "End", "Shift+ "):
        page.keyboard.press(key)
    page.wait_for_selector(f".selection:has-text('{total} selected')")
    assert total > 600


@pytest.mark.parametrize(
    "typed", ['"/a/my files"', "'/a/my files'", " /a/my\\ files", "file:///a/my%20files"]
)
def test_a_path_as_a_file_manager_copies_it(typed):
    assert typed_path(typed) == "/a/my files"


def test_names_on_one_line_or_on_several():
    assert typed_names(["cat, dog; eel"]) == ["cat", "dog", "eel"]
    assert typed_names(["cat, big,", "", " dog"]) == ["cat, big", "dog"]


def test_a_users_own_words_are_never_taken_for_a_flag():
    assert in_app("'--odd name' is gone. Run `ida label DIR`.") == "'--odd name' is gone."
