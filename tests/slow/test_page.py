"""The web page, in the Chromium on PATH."""

import base64
import shutil

import pytest
import srt

from server_support import concatenate_clips, encode_audio_file, load_instrumented_digits, load_test_model, run_server
from support import CLIPS, DIGITS, PI, PI_TEXT

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api", reason="needs the ci extra")
expect = playwright.expect
expect.set_options(timeout=60_000)
MARKUP = '<img src="x" onerror="document.title = 1"><b>bold</b> &amp;'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    microphone = tmp_path_factory.mktemp("microphone") / "speech.wav"
    microphone.write_bytes(encode_audio_file(concatenate_clips(48_000), 48_000))
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags += [f"--use-file-for-fake-audio-capture={microphone}", "--disable-quic"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


@pytest.fixture(scope="module")
def server(vibevoice):
    with run_server(load_test_model(DIGITS), load_test_model(vibevoice / "realtime", max_tokens=8)) as handle:
        yield handle


def upload_file(page, name, content):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a file").click()
    chooser.value.set_files({"name": name, "mimeType": "audio/wav", "buffer": content})


def get_transcript_lines(page):
    return page.locator("#lines span")


def test_from_upload_to_downloaded_subtitles(page, server):
    urls, file = [], encode_audio_file(concatenate_clips())
    page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    page.goto(server.url)

    upload_file(page, "digits.wav", file)
    expect(get_transcript_lines(page)).to_have_text(list(CLIPS.values()))
    with page.expect_download() as download:
        page.get_by_role("link", name="SRT").click()

    subtitles = download.value.path().read_text()
    assert download.value.suggested_filename == "digits.srt"
    assert subtitles == server.transcribe(file, response_format="srt")
    assert [cue.content for cue in srt.parse(subtitles)] == list(CLIPS.values())
    assert all(address.startswith(server.url) for address in urls)

    get_transcript_lines(page).last.click()
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    start = server.transcribe(file, response_format="verbose_json").segments[-1].start
    assert page.locator("#player").evaluate("player => player.played.start(0)") == pytest.approx(start, abs=0.01)
    has_tall_bars = "c => c.getContext('2d').getImageData(0, c.height / 4, c.width, 1).data.some(Boolean)"
    while not page.locator("#waveform").evaluate(has_tall_bars):
        expect(page.get_by_role("button", name="Pause")).to_be_visible()

    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_markup_in_a_transcript_or_a_name_shows_as_text(page):
    with run_server(load_instrumented_digits(rewrite_text=lambda text: MARKUP)) as server:
        page.goto(server.url)
        upload_file(page, "<b>name.flac", PI.read_bytes())

        expect(get_transcript_lines(page)).to_have_text([MARKUP])
        expect(page.locator("#name")).to_have_text("<b>name.flac")
        assert page.locator("main img, main b").count() == 0


def test_an_invalid_file_shows_its_error_and_a_dropped_file_works(page, server):
    page.goto(server.url)
    upload_file(page, "notes.wav", b"no audio here")
    expect(page.locator("#progress")).to_contain_text("not a readable audio or video file")

    dropped = page.evaluate_handle(
        """text => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0))], "pi.flac"));
            return transfer;
        }""",
        base64.b64encode(PI.read_bytes()).decode(),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})

    expect(get_transcript_lines(page)).to_have_text([PI_TEXT])


def test_a_problem_is_shown_with_its_message(page, server):
    page.goto(server.url)
    upload_file(page, "truncated.wav", encode_audio_file(concatenate_clips())[:300_000])

    expect(page.locator("#progress")).to_contain_text(
        "Words may be missing or wrong: 0:06 to 0:23, the file is cut off"
    )
    expect(get_transcript_lines(page)).to_have_text([PI_TEXT])


def test_a_microphone_recording_is_transcribed(page, server):
    page.goto(server.url)
    page.get_by_role("button", name="Record").click()
    expect(stop := page.get_by_role("button", name="Stop recording")).to_be_visible()
    page.wait_for_timeout(2500)  # the fake microphone runs in real time
    stop.click()

    expect(get_transcript_lines(page).first).to_contain_text("one four")


def test_typed_text_is_played(page, server):
    page.goto(server.url)
    page.get_by_label("Text to speak").fill("Hello there, it is a test of it all.")
    page.get_by_role("button", name="Speak").click()

    expect(page.locator("#speech")).to_have_js_property("ended", True)
    assert page.locator("#speech").evaluate("player => player.duration") > 0.5


def test_the_page_prompts_for_the_api_key(page):
    with run_server(load_test_model(DIGITS), api_key="sesame") as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("missing or wrong")
        page.get_by_label("API key").fill("sesame")
        page.keyboard.press("Enter")

        upload_file(page, "pi.flac", PI.read_bytes())
        expect(get_transcript_lines(page)).to_have_text([PI_TEXT])
        assert "sesame" not in page.url
