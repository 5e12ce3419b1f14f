import csv
import io
import re
import signal
import urllib.error
import urllib.request
import wave
from urllib.parse import parse_qsl

import numpy as np
import pytest
from playwright.sync_api import expect

import edgecil
from edgecil.demos import sounds
from edgecil_core.audio.reading import read_chunks
from support import Running, clip, in_room, rng

SPACING, OCCURRENCES = 4, 40
NAMES = "<b>x 20270101_225800.wav", "20270102_061500.wav"


@pytest.fixture
def spoken(shared, television, tmp_path):
    """One man's "six" among his other digits, with a television behind him. Gives which slots hold it, by file."""

    def takes(digit):
        return [
            np.concatenate(list(read_chunks(x, 16_000))) for x in sorted((shared / f"fsdd/jackson/{digit}").iterdir())
        ]

    example, *sixes = takes(6)
    words = [(x, True) for x in sixes[:OCCURRENCES]] + [(x, False) for digit in (2, 3, 7, 8) for x in takes(digit)[:15]]
    sounds.write_wav(tmp_path / "six.wav", in_room(example / 2))
    truth = []
    for name, programme, order in zip(NAMES, television, np.split(rng().permutation(len(words)), 2), strict=True):
        samples = 0.015 * np.resize(programme, len(order) * SPACING * 16_000)
        for slot, (word, _) in enumerate(words[number] for number in order):
            samples[(slot * SPACING + 1) * 16_000 :][: len(word)] += 0.04 * word / word.std()
        sounds.write_wav(tmp_path / "card" / name, samples)
        truth.append([words[number][1] for number in order])
    return truth[::-1]


@pytest.mark.slow
def test_a_search_twenty_answers_a_better_ranking_a_table_by_hour_and_a_taught_class(spoken, browser, tmp_path, state):
    def is_six(row):
        stretch = {name: float(value) for name, value in parse_qsl(row.get_attribute("data-stretch"))}
        slots = np.flatnonzero(spoken[int(stretch["file"])]) * SPACING + 1
        return bool(np.any((slots < stretch["end"] + 0.3) & (slots + 1 > stretch["start"])))

    def queue(rows):
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
        return [is_six(row) for row in page.locator(rows).all()]

    page, requests, errors = browser.new_page(viewport={"width": 1_200, "height": 900}), [], []
    page.on("response", requests.append)
    page.on("pageerror", errors.append)
    options = "--review", "--port", 0, "--state", state, "--csv", "hits.csv", "--timezone", "UTC+1"
    with Running("scan", "card", "--like", "six.wav", *options, cwd=tmp_path) as scan:
        page.goto(address := re.search(r"http://127\.0\.0\.1:\d+/", scan.wait_for("The page is at"))[0])
        expect(page.locator("#current img")).to_have_js_property("naturalHeight", 64)
        before, yeses = queue("#current, #hits li, #near-misses li"), 0
        with page.expect_response("**/api/audio?*"):
            page.keyboard.press("Space")
        page.keyboard.press("n")
        page.keyboard.press("u")
        for _ in range(20):
            expect(page.locator("body")).to_have_attribute("aria-busy", "false")
            yeses += (is_right := is_six(page.locator("#current")))
            page.keyboard.press("y" if is_right else "n")
        expect(page.locator("#progress")).to_have_text(f"{yeses} yes, {20 - yeses} no")
        left, after = OCCURRENCES - yeses, queue("#hits li, #near-misses li")
        assert yeses + sum(after[:left]) > sum(before[:20]) + sum(before[20:][: OCCURRENCES - sum(before[:20])]) + 2

        page.reload()
        expect(page.locator("#answers li")).to_have_count(20)
        assert page.locator("main b").count() == 0 and "<b>x" in page.locator("main").inner_text()
        hours = {cells[0]: int(cells[1]) for cells in map(str.split, page.locator("#by-hour tr").all_inner_texts()[1:])}
        assert list(hours) == ["06:00", "22:00", "23:00"] and min(hours.values()) > 0
        page.get_by_label("Name of the sound").fill("sunny")
        page.keyboard.press("Enter")
        expect(page.locator("#taught")).to_contain_text(f"Learned sunny from {yeses + 1} examples")
        page.screenshot(path=tmp_path / "review.png")
        page.get_by_role("button", name="Finish").click()
        assert scan.process.wait(60) == 0
    assert not errors and all(x.ok and x.url.startswith(address) for x in requests)
    times = [row["time"] for row in csv.DictReader((tmp_path / "hits.csv").open(encoding="utf-8-sig"))]
    assert {hour: sum(time[11:13] == hour[:2] for time in times) for hour in hours} == hours
    (answers,) = tmp_path.glob("answers-*.txt")
    assert answers.read_text().count("\tsix\t") == yeses == 20 - answers.read_text().count("\tnot six\t")
    assert edgecil.load(state=state).undo() == "teaching 'sunny'"


def test_the_page_serves_only_scanned_audio_and_only_to_itself_and_ctrl_c_finishes(tmp_path):
    def get(path, **headers):
        try:
            response = urllib.request.urlopen(urllib.request.Request(address + path, headers=headers))
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read()

    sounds.write_wav(tmp_path / "a.wav", sounds.scene(["chime"] * 5, rng()) / 20)
    example = sounds.write_wav(tmp_path / "b.wav", clip("chime"))
    with Running("scan", "a.wav", "--like", example, "--review", "--port", 0, "--json", cwd=tmp_path) as scan:
        address = re.search(r"http://127\.0\.0\.1:\d+/", scan.wait_for("The page is at"))[0]
        with wave.open(io.BytesIO(get("api/audio?file=0&start=0&end=9999")[1])) as played:
            assert played.getnframes() / played.getframerate() == 12
            assert np.frombuffer(played.readframes(10**6), "<i2").max() > 5_000
        for query in (
            "file=1&start=0&end=1",
            "file=-1&start=0&end=1",
            "file=b.wav&start=0&end=1",
            "file=0&start=nan&end=1",
        ):
            assert get(f"api/audio?{query}")[0] == 400
        for headers in ({"Host": "example.com"}, {"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://example.com"}):
            assert get("api/audio?file=0&start=2&end=3", **headers)[0] == 403
        scan.process.send_signal(signal.SIGINT)
        assert sorted(round(scan.next_json()["start"]) for _ in range(5)) == [2, 8, 14, 20, 26]
        assert scan.process.wait(60) == 0
