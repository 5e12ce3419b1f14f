import csv
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

import edgecil
from edgecil.demos import sounds
from support import clip, clips, rng
from support.browsing import Finger, Keyboard
from support.parts import Served, configured, room, scene, wait_until, write_log

pytestmark = pytest.mark.slow


@pytest.fixture
def phone(browser):
    yield (made := Finger(browser))
    assert not made.faults


@pytest.fixture
def device(bundle, tmp_path):
    with Served(*configured(tmp_path, bundle)) as made:
        yield made


def changes(device):
    return [change["description"] for change in device.get("/api/changes")["changes"]]


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("kind", [Finger, Keyboard])
def test_a_first_day(browser, device, kind, scheme):
    user = kind(browser, color_scheme=scheme).open(device)
    page = user.page

    def is_legible():
        return user.fits_the_screen() and user.lowest_contrast() >= 4.5

    expect(page.get_by_role("heading", name="Which sounds matter to you?")).to_be_visible()
    user.tick(page.get_by_role("checkbox", name="buzzer"))
    assert is_legible()
    user.press(user.button("Listen for 3 sounds"))

    user.press(user.button("Teach a sound"))
    user.type(page.get_by_label("Name of the sound"), "chime")
    user.press(user.button("Start"))
    expect(page.locator("#prompt")).to_contain_text("Listening on pipe.")
    device.give_takes(clips("chime", 3))
    expect(page.locator("#prompt")).to_contain_text("Learned chime from 3")
    assert is_legible()
    user.press(user.button("Close"))

    assert [x["label"] for x in device.events_in(scene("buzzer", "siren", "chime"), 2)] == ["siren", "chime"]
    expect(page.locator("#sounding")).to_contain_text("chime")
    assert is_legible()
    user.go_to("History")
    user.choose(page.get_by_role("combobox", name="Sound"), "siren")
    expect(page.locator("#heard strong")).to_have_text(["siren"])
    user.press(page.locator("#heard summary"))
    user.press(user.button("That was wrong"))
    expect(page.locator("#heard")).to_contain_text("Marked as a false alarm")
    assert is_legible()

    user.go_to("Sounds")
    user.tick(page.get_by_role("switch", name="Report buzzer"))
    user.press(user.sound("chime").locator("summary"))
    expect(user.sound("chime")).to_contain_text("A lesson with 3 examples")
    user.slide_to_end(page.get_by_role("slider"))
    expect(user.sound("chime")).to_contain_text("very high sensitivity")
    user.press(user.button("Rename"))
    user.type(page.get_by_label("Name", exact=True), "bell")
    user.press(page.locator("#confirm"))
    expect(user.sound("bell")).to_contain_text("very high sensitivity")
    assert is_legible()

    user.go_to("Changes")
    expect(page.locator("#undo-text")).to_have_text("Undo takes back renaming 'chime' to 'bell'.")
    user.press(user.button("Undo"))
    expect(page.locator("#undo-text")).to_contain_text("setting 'chime' to very high sensitivity")
    user.press(user.button("Redo"))
    expect(page.locator("#notice")).to_have_text("Redid renaming 'chime' to 'bell'.")
    assert is_legible()
    thresholds = device.get("/api/status")["thresholds"]
    assert thresholds == dict.fromkeys(["*", "alarm", "buzzer", "knock", "siren"], 0.4) | {"bell": 0.15}
    red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 128) == (scheme == "dark")
    assert not user.faults and all(url.startswith(f"http://{device.host}/") for url in user.requests)


def test_a_phone_teaches_a_sound_from_a_microphone_sees_it_and_stops_a_false_alarm(server, phone):
    server.hum()
    page = phone.page
    with Served("-i", "pulse", "--threshold", 0.3) as device:
        phone.open(device)
        expect(page.locator("#health")).to_have_text("microphone: listening")
        phone.button("Listen for all").tap()
        phone.button("Teach a sound").tap()
        page.get_by_label("Name of the sound").fill("<b>x</b> 犬")
        page.get_by_label("Takes").select_option("2")
        phone.button("Start").tap()
        for take in (1, 2):
            expect(page.locator("#prompt")).to_contain_text(f"({take} of 2)")
            server.play(sounds.synthesize("chime", rng(take)))
        expect(page.locator("#prompt")).to_contain_text("Learned <b>x</b> 犬 from 2")
        phone.button("Close").tap()
        timer, chime = sounds.synthesize("alarm", rng(2), 2), sounds.synthesize("chime", rng(7))
        server.play(np.concatenate((room(4), chime, room(4), timer)))
        page.locator("#latest-news", has_text="smoke_alarm").tap()
        expect(page.locator("#latest strong").first).to_have_text("smoke_alarm")
        expect(page.locator("#latest strong").nth(1)).to_have_text("<b>x</b> 犬")
        page.locator("#latest summary").first.tap()
        phone.button("That was wrong").tap()
        expect(page.locator("#latest summary").first).to_contain_text("Marked as a false alarm")
        server.play(np.concatenate((timer, room(4), chime)))
        page.locator("#latest-news", has_text="<b>x</b> 犬").tap()
        expect(page.locator("#latest strong").first).to_have_text("<b>x</b> 犬")
        assert page.locator("#latest strong").all_inner_texts().count("smoke_alarm") == 1
        assert phone.fits_the_screen() and not page.locator("b").count()
        assert page.evaluate(
            "spectrogram.getContext('2d').getImageData(90, 0, 9, 32).data.some((x, i) => x && i % 4 < 3)"
        )
        server.kill()
        expect(page.locator("#health")).to_have_text("microphone: not hearing")
    expect(page.locator("#health")).to_have_text("No contact")
    expect(page.locator("#problems")).to_contain_text("The device does not answer.")


def test_the_page_signs_in_and_out_and_keeps_corrections_and_settings(two_domains, phone):
    arguments, page = ("-m", two_domains, "-i", "-", "--token", "open sesame"), phone.page
    with Served(*arguments, token="open sesame") as device:
        for path in ("/health", "/metrics", "/api/events", "/api/history.csv", "/api/clips/1"):
            assert device.request(path, Authorization="Bearer guess")[0] == 401
        device.events_in(scene("siren"))
        phone.open(device, "now")
        for token in ("guess", "open sesame"):
            page.get_by_label("Token").fill(token)
            phone.button("Sign in").tap()
            expect(page.locator("#sign-in-error")).to_have_text("That token is wrong." if token == "guess" else "")
        page.locator("#latest summary").tap()
        phone.button("That was really…").tap()
        page.get_by_label("Name", exact=True).fill("kettle")
        phone.button("Learn it").tap()
        expect(page.locator("#latest")).to_contain_text("Marked as kettle")
        expect(page.locator("#room-hint")).to_be_visible()
        page.get_by_label("Room").select_option("cellar")
        phone.go_to("Sounds")
        page.get_by_role("switch", name="Report knock").tap()
        expect(phone.sound("knock")).to_contain_text("off")
        phone.button("Sign out").tap()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.evaluate("localStorage.length") == 0
    with Served(*arguments, token="open sesame") as device:
        status = device.get("/api/status")
        assert (status["sources"]["pipe"]["chosen_domain"], status["taught"]) == ("cellar", {"kettle": 1})
        assert [(x["label"], x["correction"]["label"]) for x in device.get("/api/events")] == [("siren", "kettle")]
        device.request("/api/domain", {"domain": "base"}, "PUT")
        device.hear(scene("knock", "alarm"))
        assert device.next_json()["label"] == "alarm"


def test_a_finger_that_rests_on_the_slider_is_not_overruled(device, phone):
    phone.open(device, "sounds").sound("siren").locator("summary").tap()
    (slider := phone.page.get_by_role("slider")).scroll_into_view_if_needed()
    box, screen = slider.bounding_box(), phone.page.context.new_cdp_session(phone.page)

    def touch(kind, *shares):
        points = [{"x": box["x"] + share * box["width"], "y": box["y"] + box["height"] / 2} for share in shares]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    touch("touchStart", 0.5)
    for share in (0.43, 0.35, 0.26):
        touch("touchMove", share)
    device.request("/api/switches", {"knock": False}, "PUT")
    expect(phone.sound("knock")).to_contain_text("off")
    touch("touchEnd")
    expect(phone.sound("siren").locator("summary")).to_contain_text("low sensitivity")
    assert device.get("/api/status")["thresholds"]["siren"] == 0.6


def test_two_taps_on_a_slow_network_make_one_change_and_another_phone_sees_it(browser, device, phone):
    device.request("/api/thresholds", {"knock": 0.6}, "PUT")
    device.events_in(scene("siren"))
    other, held = Finger(browser).open(device, "now"), []
    phone.open(device, "now").page.route(re.compile("correction|undo"), lambda route: held.append(route))

    def tap_twice(name):
        expect(button := phone.button(name)).to_be_enabled()
        for _ in range(2):
            button.tap(force=True)
            phone.page.wait_for_timeout(600)
        (route,) = held
        held.clear()
        route.continue_()

    phone.page.locator("#latest summary").tap()
    tap_twice("That was wrong")
    expect(other.page.locator("#latest")).to_contain_text("Marked as a false alarm")
    phone.go_to("Changes")
    tap_twice("Undo")
    expect(phone.page.locator("#notice")).to_have_text("Undid marking 'siren' as a false alarm.")
    expect(other.page.locator("#latest")).not_to_contain_text("Marked")
    assert changes(device) == ["setting 'knock' to low sensitivity"]


@pytest.mark.parametrize(("view", "rows"), [("now", "latest"), ("history", "heard")])
def test_a_new_event_moves_no_row_and_leaves_the_focus(browser, device, view, rows):
    device.events_in(scene("siren"))
    user = Keyboard(browser).open(device, view)
    user.press(user.page.locator(f"#{rows} summary"))
    user.reach(button := user.button("That was wrong"))
    place = button.bounding_box()
    device.events_in(scene("knock"))
    expect(news := user.button("Show 1 new event: knock")).to_be_visible()
    assert button.bounding_box() == place
    user.page.keyboard.press("Enter")
    expect(user.button("Take that back")).to_be_focused()
    assert changes(device) == ["marking 'siren' as a false alarm"]
    user.press(user.button("Take that back"))
    user.press(news)
    expect(user.page.locator(f"#{rows} strong")).to_have_text(["knock", "siren"])
    expect(user.page.locator(f"#{rows}")).not_to_contain_text("Marked")


@pytest.mark.parametrize("kind", [Finger, Keyboard])
def test_a_problem_that_comes_and_goes_moves_no_row(browser, device, kind):
    device.events_in(scene("siren"))
    device.keep_hearing()
    page = kind(browser).open(device, "history").page
    row, problem = page.locator("#heard summary"), page.locator("#problems li")
    expect(page.locator("#health")).to_have_text("pipe: listening")
    place = row.bounding_box()
    device.quiet.set()
    expect(problem).to_be_in_viewport(ratio=1)
    assert row.bounding_box() == place
    device.keep_hearing()
    expect(problem).to_have_count(0)
    assert row.bounding_box() == place


def test_the_history_is_in_the_readers_time_zone_with_pages_and_a_csv(browser, bundle, state, tmp_path):
    """Adelaide is half an hour off, and its 5 April 2026 had 25 hours, from 13:30 UTC the day before."""
    midnight = datetime(2026, 4, 4, 13, 30, tzinfo=UTC)
    write_log(state, [midnight + timedelta(minutes=10 * x) for x in range(-43, 200)], labels=["=1+1", "siren"])
    with Served(*configured(tmp_path, bundle)) as device:
        user = Finger(browser, timezone_id="Australia/Adelaide").open(device, "history")
        page, total = user.page, user.page.locator("#total")
        expect(total).to_have_text("0 events")
        page.get_by_label("When").select_option("all")
        expect(total).to_have_text("243 events")
        page.get_by_text("Events by day").tap()
        expect(page.locator("#days small")).to_have_text(["50 events", "150 events", "43 events"])
        page.locator("#days button").nth(1).tap()
        expect(page.locator("#hours span")).to_have_text(["6"] * 25)
        for last in ("15:40:00", "07:20:00"):
            expect(page.locator("#heard time").last).to_have_text(last)
            user.button("Older").tap()
        expect(page.locator("#heard time").last).to_have_text("00:00:00")
        expect(page.locator("#page-number")).to_have_text("Page 3 of 3")
        expect(page.locator("#heard .day")).to_have_text(re.compile("5 April 2026"))
        page.get_by_role("combobox", name="Sound").select_option("=1+1")
        page.get_by_role("combobox", name="Source").select_option("hall")
        expect(total).to_have_text("25 events")
        page.get_by_text("Events by sound").tap()
        expect(page.locator("#labels small")).to_have_text("25 events · 50 s")
        with page.expect_download() as download:
            user.button("Save as CSV").tap()
        rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
        assert [(x["label"], x["source"], x["seconds"]) for x in rows] == [("'=1+1", "hall", "2.0")] * 25
        page.locator("#hours button").nth(5).tap()
        expect(page.locator("#heard time")).to_have_text(["04:50:00"])
    assert not user.faults


def test_a_clip_is_played_and_deleted_and_large_text_fits(model, bundle, state, tmp_path, browser):
    model.teach(long := "W" * 100, clips("chime", 2))
    model.teach_background(clip("buzzer"))
    write_log(state, [datetime.now(UTC) - timedelta(minutes=x) for x in range(30, 1, -1)])
    sources = "[[source]]", "name = 'hall'", "input = '-'", "[[source]]", "name = 'gate'", "input = 'gone.wav'"
    with Served(*configured(tmp_path, bundle, *sources, "[clips]", "enabled = true")[:3]) as device:
        device.keep_hearing("hall").events_in(scene("chime"))
        user = Finger(browser, viewport={"width": 320, "height": 640})
        page = user.page
        page.add_init_script("const Real = Audio; Audio = function () { return (window.player = new Real()); }")
        user.open(device, "history")
        page.evaluate("document.documentElement.style.fontSize = '200%'")
        expect(page.locator("#health span")).to_have_text(["gate: not hearing", "hall: listening", "Keeps audio clips"])
        page.locator("#heard summary").first.tap()
        user.button("Play").tap()
        wait_until(lambda: page.evaluate("player.currentTime"))
        assert user.fits_the_screen()
        user.button("That was really…").tap()
        page.get_by_label("Name", exact=True).fill("  ")
        user.button("Learn it").tap()
        expect(page.get_by_text("Type a name first.")).to_be_in_viewport()
        user.button("Cancel").tap()
        user.button("Delete clip").tap()
        expect(page.locator("#clips")).to_contain_text("holds 0 clips")
        expect(page.locator("#health")).to_be_in_viewport()
        assert not list(state.rglob("*.wav"))

        for view in ("Now", "Changes", "Sounds"):
            user.go_to(view)
            expect(page.get_by_role("region", name=view)).to_contain_text(long)
            assert user.fits_the_screen()
        user.sound(long).locator("summary").tap()
        assert user.fits_the_screen()
        for remove in (user.button("Remove sound"), page.locator("#background button")):
            remove.tap()
            page.locator("#confirm").tap()
        expect(page.locator("#taught li, #background li")).to_have_count(0)
        assert not edgecil.load(bundle, state).taught and not user.faults
