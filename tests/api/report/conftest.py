import pytest
from api.report.browser import CHROMIUM, Browser


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Whatever the test does, the page must raise nothing, and ask for no file but itself."""
    page = tmp_path / "page.html"

    def open_page(report, **settings):
        page.write_text(report.to_html(), encoding="utf-8")
        browser.open(page, **settings)
        return browser

    yield open_page
    assert browser.complaints() == []
    assert [event["request"]["url"] for event in browser.events("Network.requestWillBeSent")] == [page.as_uri()]
