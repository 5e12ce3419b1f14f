"""Two ways to use a page: with a finger on a phone, and with the keyboard alone on a laptop."""

from playwright.sync_api import expect

LOWEST_CONTRAST = """() => {
    const pixel = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
    const luminance = (...colours) => {
        for (const colour of colours) { pixel.fillStyle = colour; pixel.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map((x) => ((x / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (x) => (x ? [...behind(x.parentElement), getComputedStyle(x).backgroundColor] : []);
    const hasText = (x) => [...x.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
    const texts = [...document.querySelectorAll("body *")].filter((x) => x.checkVisibility() && hasText(x));
    const ratios = texts.map((x) => luminance(getComputedStyle(x).color) / luminance(...behind(x)));
    return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


class User:
    def __init__(self, browser, **options):
        self.page = browser.new_page(locale="en-GB", **self.screen | options)
        self.faults, self.requests = [], []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("request", lambda request: self.requests.append(request.url))

    def open(self, device, view=""):
        self.page.goto(f"http://{device.host}/#{view}")
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def go_to(self, view):
        self.press(self.page.get_by_role("link", name=view))
        expect(self.page.get_by_role("region", name=view)).to_be_visible()

    def sound(self, label):
        return self.page.locator("#view-sounds .rows > li", has=self.page.get_by_text(label, exact=True))

    def fits_the_screen(self):
        return self.page.evaluate("document.documentElement.scrollWidth") <= self.page.viewport_size["width"]

    def lowest_contrast(self):
        return self.page.evaluate(LOWEST_CONTRAST)


class Finger(User):
    screen = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}  # noqa: RUF012

    def press(self, control):
        control.tap()

    tick = press

    def type(self, field, text):
        field.fill(text)

    def choose(self, choices, text):
        choices.select_option(label=text)

    def slide_to_end(self, slider):
        box = slider.bounding_box()
        slider.tap(position={"x": box["width"] - 2, "y": box["height"] / 2})


class Keyboard(User):
    screen = {"viewport": {"width": 1280, "height": 800}}  # noqa: RUF012

    def reach(self, control):
        """By Tab alone."""
        expect(control).to_be_visible()
        expect(control).to_be_enabled()
        way = "x => x === document.activeElement ? 0 : x.compareDocumentPosition(document.activeElement)"
        for _ in range(80):
            if not (position := control.evaluate(way)):
                expect(control).to_be_in_viewport()
                return
            self.page.keyboard.press("Shift+Tab" if position == 4 else "Tab")
        raise AssertionError(f"Tab never reaches {control}")

    def press(self, control, key="Enter"):
        self.reach(control)
        self.page.keyboard.press(key)

    def tick(self, box):
        self.press(box, "Space")

    def type(self, field, text):
        self.press(field, "Control+a")
        self.page.keyboard.insert_text(text)

    def choose(self, choices, text):
        expect(choices).to_contain_text(text)
        self.reach(choices)
        self.page.keyboard.type(text.split()[0])

    def slide_to_end(self, slider):
        self.press(slider, "End")
