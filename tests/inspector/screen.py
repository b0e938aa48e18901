"""Finding things on the page, and making its network misbehave."""


def step(page, name):
    return page.get_by_role("treeitem").filter(has=page.locator(".name").get_by_text(name, exact=True))


def details(page):
    return page.get_by_label("Step details")


def section(page, title):
    return details(page).locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


def answer(page):
    return page.locator("section[aria-label=Answer]")


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def message_box(page):
    return page.get_by_label("Message", exact=True)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def open_run(page, api, run, query=""):
    page.goto(f"{api.url}/#/runs/{run if isinstance(run, str) else run['run_id']}{query}")


def redraw(page):
    """Has the page poll now, and waits until it has drawn the result."""
    page.evaluate("""async () => {
        document.dispatchEvent(new Event("visibilitychange"));
        await fetch("v1/runs");
        await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    }""")


def lose_next_response(page):
    """The next POST reaches the server, and its response does not reach the page."""
    page.evaluate("""() => {
        const real = fetch;
        window.fetch = async (url, options) => {
            const response = await real(url, options);
            if (options?.method !== "POST") return response;
            window.fetch = real;
            throw new TypeError("lost");
        };
    }""")


def hold_requests(page, pattern):
    """Keeps back the requests whose URL matches, until the function that it returns is called."""
    page.evaluate(
        """(pattern) => {
            const real = fetch;
            const held = new Promise((resolve) => (window.release = resolve));
            window.fetch = async (url, options) => {
                if (new RegExp(pattern).test(url)) await (window.holding = true, held);
                return real(url, options);
            };
        }""",
        pattern,
    )
    return lambda: page.evaluate("release()")
