"""The status page and the evaluation report in a real browser, at a desktop's and a phone's width.

They are in one module so as to share the browser.
"""

import json
import re
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.engine.engine import Engine
from streamxml.events.event import Event
from streamxml.service import health
from streamxml.service.task import Task
from tests.broker import HOST, free_port, until
from tests.cli.commands import streamxml
from tests.daemons import SMALL, SMALL_FLAGS, events, spawned, write_lines
from tests.engine.helpers import feed, feedback
from tests.http.browser import WIDTHS, assert_fits, chromium, pages_of, proxy
from tests.http.client import Address, call, daemon, is_ready

STEERING = "evil\u202egod\x9b"
SPELLED_OUT = "evil\\u202egod\\u009b"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(params=WIDTHS)
def page(request, browser):
    with pages_of(browser, [WIDTHS[request.param]]) as [page]:
        yield page


@pytest.fixture
def pages(browser):
    """Both widths at once, for a test whose daemon is slow to set up."""
    with pages_of(browser, WIDTHS.values()) as pages:
        yield pages


def tile(page, name):
    term = page.locator("dt").get_by_text(name, exact=True)
    return term.locator("xpath=following-sibling::dd[1]")


def ask(page, text):
    """Return where the message about the answer appears."""
    page.get_by_label("Text").fill(text)
    page.get_by_role("button", name="Predict").click()
    return page.locator("#try").get_by_role("status")


def teach(service, *inputs):
    with service.task.lock:
        feed(service.task.engine, inputs, time.time())


def test_labels_need_the_token_and_stay_text(page, serve, service, hostile_label):
    teach(service, *[Event(text="hiss", labels=[STEERING])] * 50)
    server, requested = serve("s3cret"), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(server.url)
    expect(ask(page, "a loud woof")).to_contain_text("Enter the token")
    page.get_by_label("Token").fill("guess")
    expect(ask(page, "a loud woof")).to_contain_text("The token is wrong")
    page.get_by_label("Token").fill("s3cret")
    ask(page, "a loud woof")
    first = page.locator("#try tbody tr").first
    expect(first.locator("td").first).to_have_text(hostile_label)
    expect(first.locator("code").first).to_have_text("woof")
    expect(page.locator("#try table")).to_contain_text(SPELLED_OUT)
    assert page.locator("#try img, #try b").count() == 0
    assert page.title() == "streamxml"
    assert all(url.startswith(server.url) for url in requested)
    assert_fits(page)


def test_only_true_reasons_are_given_and_their_absence_is_explained(page, serve, service):
    words = " ".join(f"chirp{n}" for n in range(300))
    teach(service, *[Event(text=words, labels=["bird"])] * 50)
    page.goto(serve().url)
    expect(ask(page, "  ")).to_contain_text("Type some text")
    expect(ask(page, "zzyzx")).to_contain_text("No single word decides")
    assert page.locator("#try code").count() == 0
    ask(page, words)
    expect(page.locator("#try td").first).to_have_text("bird")
    reasons = page.locator("#try td:last-child").all_inner_texts()
    assert all(reasons)


def test_the_figures_are_live_and_explained_and_the_charts_share_a_span(pages, serve, service):
    server = serve()
    teach(service, Event("a", "meow"), Event("b", "woof"), feedback("a", "cat"), feedback("a", "x"))
    for page in pages:
        page.goto(server.url)
    service.stats.lag = {"events/0": 1200, "events/1": 34}
    for page in pages:
        expect(tile(page, "lag")).to_have_text("1,234")
        for name in ("waiting", "joined", "corrected"):
            expect(tile(page, name)).to_have_text("1")
        expect(page.locator(".blank")).to_have_count(0)
        assert_charts_are_legible(page)
        assert len({tuple(ticks) for ticks in axes(page, "x")}) == 1
        cards = page.locator(".tiles > div, #figures section")
        assert cards.evaluate_all("xs => xs.every(x => x.querySelector('.note').innerText)")
        assert_fits(page)


def axes(page, name):
    ticks = f"xs => xs.map(x => [...x.querySelectorAll('.{name}')].map(t => t.textContent))"
    return page.locator(".chart").evaluate_all(ticks)


def assert_charts_are_legible(page):
    assert all(len(set(ticks)) == 5 for ticks in axes(page, "x") + axes(page, "y"))
    heights = "xs => xs.map(x => x.getBoundingClientRect().height)"
    assert min(page.locator(".chart text").evaluate_all(heights)) >= 13


def test_a_selection_outlasts_a_refresh_and_the_rest_goes_on(page, serve, service):
    page.goto(serve().url)
    tile(page, "learned").dblclick(position={"x": 10, "y": 10})
    teach(service, Event(text="meow", labels=["cat"]))
    service.stats.dead_letters = 7
    expect(tile(page, "dead letters")).to_have_text("7")
    assert page.evaluate("getSelection().toString()").strip() == "200"
    expect(page.locator("#staleness")).to_contain_text("selected are paused")
    page.evaluate("getSelection().empty()")
    expect(tile(page, "learned")).to_have_text("201")


@contextmanager
def process_on(address, *flags):
    arguments = "run", "--input", "-", *SMALL_FLAGS, "--metrics-addr", address, *flags
    with spawned(*arguments, stdin=subprocess.PIPE) as process:
        until(lambda: is_ready(Address(f"http://{address}")))
        yield process


def expect_not_answering(page):
    expect(page.locator("#state")).to_have_text("not answering")
    expect(page.locator(".good")).to_have_count(0)
    expect(page.locator("#figures")).to_have_css("opacity", "0.4")
    expect(page.locator("#staleness")).to_contain_text("These figures are from")


def test_a_daemon_that_freezes_dies_and_returns_with_a_token(pages):
    address = f"{HOST}:{free_port()}"
    with process_on(address) as process:
        for page in pages:
            page.goto(f"http://{address}")
            expect(page.locator("#state")).to_have_text("ready")
            expect(page.get_by_label("Token")).to_be_hidden()
        process.send_signal(signal.SIGSTOP)
        for page in pages:
            page.get_by_label("Text").fill("word1")
            at_once = "form => (form.requestSubmit(), form.nextElementSibling.textContent)"
            assert page.locator("#try form").evaluate(at_once) == "Asking…"
        for page in pages:
            expect_not_answering(page)
            expect(page.locator("#try [role=status]")).to_have_text("The daemon is not answering.")
        process.send_signal(signal.SIGCONT)
        for page in pages:
            expect(page.locator("#state")).to_have_text("ready")
    for page in pages:
        expect_not_answering(page)
        expect(ask(page, "word1")).to_have_text("The daemon is not answering.")
    with process_on(address, "--token", "s3cret"):
        for page in pages:
            expect(page.get_by_label("Token")).to_be_visible()
            expect(page.locator("#state")).to_have_text("ready")
            expect(page.locator("#figures")).to_have_css("opacity", "1")


def test_on_kafka_behind_a_proxy_with_lag_and_then_an_outage(pages, broker, monkeypatch):
    topic, goes_on, process = broker.topic(), threading.Event(), Engine.process
    broker.send(topic, events(5000))

    def process_one_batch(engine, *arguments):
        if engine.learned:
            goes_on.wait(120)
        return process(engine, *arguments)

    monkeypatch.setattr(Engine, "process", process_one_batch)
    with daemon(broker.settings(), topic) as (server, _), proxy(server.url, "/ml/tags/") as url:
        for page in pages:
            page.goto(url)
            expect(tile(page, "lag")).to_have_text(re.compile(r"^\d,\d+$"))
        goes_on.set()
        for page in pages:
            expect(tile(page, "learned")).to_have_text("5,000")
            expect(tile(page, "lag")).to_have_text("0")
            ask(page, "word3")
            expect(page.locator("#try td").first).to_have_text("label3")

        monkeypatch.setattr(health, "SILENCE_SECONDS", 1)
        broker.process.send_signal(signal.SIGSTOP)
        try:
            for page in pages:
                expect(page.locator("#state")).to_have_class("bad")
                expect(page.locator("#figures")).to_have_css("opacity", "1")
                assert_fits(page)
        finally:
            broker.process.send_signal(signal.SIGCONT)
        for page in pages:
            expect(page.locator("#state")).to_have_text("ready")

        server.close()
        for page in pages:
            expect_not_answering(page)


@contextmanager
def reviewing(broker, token=None):
    """Yield a daemon that sends every item to review, and a function that returns its feedback."""
    topic, verdicts = broker.topic(), broker.topic()
    settings = replace(SMALL, top_k=1, precision=0.9, review_budget=1.0)
    topics = {"feedback_topics": (verdicts,), "review_topic": f"{topic}.review"}
    broker.send(topic, events(400))
    with daemon(broker.settings(), topic, settings, token, **topics) as (server, service):
        until(lambda: service.task.report().learned == 400)
        yield server, service, topic, lambda: [json.loads(x.value) for x in broker.read(verdicts)]


def test_tenants_with_the_same_id_are_reviewed_and_asked_apart(page, broker):
    topic, settings = broker.topic(), replace(SMALL, review_budget=1.0)
    flags = {"mapping": FieldMapping(tenant="org"), "review_topic": f"{topic}.review"}
    broker.send(topic, [{"id": 1, "text": "purr", "org": tenant} for tenant in ("ann", "bob")])
    with daemon(broker.settings(), topic, settings, **flags) as (server, service):
        page.goto(server.url)
        cards = page.locator("#review li")
        expect(cards).to_have_count(2)
        bobs = cards.filter(has_text="bob · 1")
        bobs.get_by_label("Another label").fill("cat")
        bobs.get_by_text("Accept").click()
        until(lambda: service.task.report().learned == 1)
        expect(cards).to_have_count(1)
        page.get_by_label("Tenant").fill("bob")
        ask(page, "purr")
        expect(page.locator("#try td").first).to_have_text("cat")
        page.get_by_label("Tenant").fill("ann")
        expect(ask(page, "purr")).to_contain_text("not sure enough of any label")
        assert_fits(page)


def test_a_person_reviews_by_keyboard_and_by_button(page, broker, hostile_label):
    with reviewing(broker, "s3cret") as (server, service, topic, verdicts):
        large = 2**60 + 1
        texts = {"e": "word5", "d": "word4", "c": "word3", "b": "word2"}
        texts[large] = f"word1 {hostile_label} {STEERING}"
        broker.send(topic, [{"id": id, "text": text} for id, text in texts.items()])
        until(lambda: service.task.report().held == len(texts))
        assert [call(server, path)[0] for path in ("/v1/review", "/advice.html")] == [401, 401]

        page.goto(server.url)
        cards, keys = page.locator("#review li"), page.keyboard
        expect(page.locator("#review .notice")).to_contain_text("Enter the token")
        assert "word" not in page.locator("#review").inner_text()
        page.get_by_label("Token").fill("s3cret")
        keys.press("Enter")
        expect(cards).to_have_count(5)
        expect(cards.first).to_contain_text(f"{hostile_label} {SPELLED_OUT}")
        assert page.locator("#review img").count() == 0
        assert_fits(page)

        cards.first.focus()
        keys.press("a")
        expect(cards).to_have_count(4)
        keys.type("jc")
        keys.type("a new, rare label\n\n")
        expect(cards).to_have_count(3)
        keys.type("kr")
        expect(cards).to_have_count(2)
        keys.type("1a")
        expect(page.locator("#review [role=status]")).to_contain_text("Tick or type a label")
        keys.type("12\n")
        expect(cards).to_have_count(1)
        cards.get_by_role("button", name="Accept").click()
        expect(page.locator("#review .notice")).to_have_text("Nothing waits for review.")

        accepted, changed, rejected, widened, clicked = verdicts()
        assert accepted == {"id": str(large), "labels": ["label1"]}
        assert changed == {"id": "c", "labels": ["a new, rare label"]}
        assert (rejected["id"], rejected["rejected"][0], len(rejected)) == ("b", "label2", 2)
        assert (widened["id"], widened["labels"][0], len(widened["labels"])) == ("d", "label4", 2)
        assert clicked == {"id": "e", "labels": ["label5"]}
        expect(tile(page, "joined")).to_have_text("5")
        expect(tile(page, "target")).to_have_text("90.0%")
        legend = card(page, "Precision and coverage").locator(".legend span")
        expect(legend).to_have_text(["precision", "coverage", "threshold", "target"])


def test_no_verdict_is_lost_unseen_or_sent_by_another_site(pages, broker, serve):
    with reviewing(broker) as (server, _, topic, verdicts):
        broker.send(topic, [{"id": "a", "text": "word1"}])
        for page in pages:
            page.goto(serve().url + "/healthz")
            form = f"<form method=post enctype=text/plain action={server.url}/v1/events>"
            field = """<input name='{"id": "a", "labels": ["x"], "rest": "' value='"}'>"""
            page.set_content(f"{form}{field}<button>Go</button></form>")
            page.get_by_role("button").click()
            expect(page.locator("body")).to_contain_text("another site's page")

            page.goto(server.url)
            expect(page.locator("#review li")).to_have_count(1)
        server.close()
        for page in pages:
            page.get_by_role("button", name="Accept").click()
            expect(page.locator("#review [role=status]")).to_contain_text("Not sent")
            expect(page.locator("#review li")).to_have_count(1)
        assert verdicts() == []


def test_the_page_says_what_to_fix_and_why_it_abstains(page, serve, service, hostile_label):
    teach(service, *[Event(text="woof", labels=["dog"])] * 10)
    page.goto(serve().url)
    expect(page.locator("#review")).to_be_hidden()
    page.get_by_text("What to fix next").click()
    expect(card(page, "The most confused labels")).to_contain_text(hostile_label)
    assert page.locator("#advice img").count() == 0
    service.task = Task(Engine(replace(SMALL, precision=0.99)), Reader())
    expect(page.locator(".warning")).to_contain_text("No item is answered for now")
    assert_fits(page)


def report_of(folder, items, *flags):
    folder.mkdir(exist_ok=True)
    train, report = write_lines(folder / "train.jsonl", items), folder / "report.html"
    streamxml("evaluate", train, "--model", "fast", "--memory", "16MiB", "--html", report, *flags)
    return report.as_uri()


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    odd = [{"text": "hiss", "labels": [STEERING, "<b>uncharacteristically</b>"]}] * 30
    mistaken = [{"text": "word1 other1", "labels": ["label2"]}] * 5
    return report_of(tmp_path_factory.mktemp("report"), [*odd, *events(600), *mistaken])


def test_the_report_explains_its_measures_and_keeps_labels_as_text(page, report):
    page.goto(report)
    measures = re.compile(r"@|precision|recall|coverage|ECE")
    for section in page.locator("section:has(table)").all():
        explained = set(section.locator(".note b").all_inner_texts())
        assert set(filter(measures.search, section.locator("th").all_inner_texts())) <= explained
    labels = card(page, "The most common labels")
    expect(labels).to_contain_text(SPELLED_OUT)
    expect(labels).to_contain_text("<b>uncharacteristically</b>")
    if page.viewport_size["width"] == WIDTHS["desktop"]:
        is_whole = "xs => xs.every(x => x.scrollWidth <= x.clientWidth)"
        assert page.locator(".scroll").evaluate_all(is_whole)
    assert not {"\u202e", "\x9b"} & set(page.content())
    assert_charts_are_legible(page)
    assert_fits(page)


def test_the_calibration_chart_has_counts_and_no_thin_bin(page, report):
    page.goto(report)
    counts = card(page, "The groups of scores").locator("td:nth-child(2)").all_inner_texts()
    assert min(int(count.replace(",", "")) for count in counts) >= 20
    line = card(page, "Share right, by score").locator("polyline").first
    assert len(line.get_attribute("points").split()) == len(counts)


def test_a_report_made_without_a_threshold_helps_to_choose_one(page, report):
    page.goto(report)
    for line in card(page, "by threshold").locator("polyline").all():
        assert len(set(line.get_attribute("points").split())) > 10
    expect(card(page, "Choosing a threshold")).to_contain_text("--threshold")
    expect(card(page, "The most confused labels")).to_contain_text("taken for")


def test_a_report_states_its_inputs_and_settings(page, tmp_path):
    page.goto(report_of(tmp_path, events(123), "--threshold", "0.37", "--delay", "41"))
    for fact in ("train.jsonl", "123", "0.37", "41", "fast"):
        expect(card(page, "Inputs and settings")).to_contain_text(fact)
    assert_fits(page)


def test_the_report_of_a_tiny_file_says_why_it_has_no_curves(page, tmp_path):
    page.goto(report_of(tmp_path, events(5)))
    expect(card(page, "P@1 by events")).to_contain_text("Too few labelled events")
    assert_fits(page)
