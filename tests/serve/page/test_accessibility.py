from playwright.sync_api import expect

CONTROL_ROLES = {"button", "checkbox", "combobox", "slider", "spinbutton", "tab", "textbox"}
FIND_CONTROLS = """() => [...document.querySelectorAll("button, input, select, textarea, summary")]
  .filter((control) => control.checkVisibility() && control.ariaSelected !== "false")"""


def test_every_control_has_a_name_and_is_reached_by_keyboard(open_tab):
    tab = open_tab("")
    page, session = tab.page, tab.page.context.new_cdp_session(tab.page)
    page.set_viewport_size({"width": 1100, "height": 800})
    page.evaluate("addEventListener('focusin', ({ target }) => void (target.wasFocused = true))")
    page.keyboard.press("Tab")
    for view, text in {"Chat": "where is the hammer?", "Think": "Bo went to the farm.", "Words": "cat"}.items():
        while page.get_by_role("tab", selected=True).text_content() != view:
            page.get_by_role("tab", selected=True).press("ArrowRight")
        if view != "Chat":
            page.keyboard.press("Shift+Tab")
        expect(page.get_by_role("button", name="Skip to the input")).to_be_focused()
        page.keyboard.press("Enter")
        page.keyboard.type(f"{text}\n")
        expect(tab.get_button("Copy")).to_be_enabled()
        tab.wait_until_idle()
        for _ in range(page.evaluate(f"({FIND_CONTROLS})().length") + 4):
            page.keyboard.press("Tab")
        assert page.evaluate(f"({FIND_CONTROLS})().filter((c) => !c.wasFocused).map((c) => c.outerHTML)") == []
        nodes = session.send("Accessibility.getFullAXTree")["nodes"]
        names = [node["name"]["value"] for node in nodes if node.get("role", {}).get("value") in CONTROL_ROLES]
        assert len(names) > 10 and all(names)
