from playwright.sync_api import expect

import tercet

QUESTION, ANSWER = "where is the hammer?", "it is in the shed."
FILL_LOCAL_STORAGE = """for (const storage of [localStorage, sessionStorage]) {
  for (let size = 2 ** 22, index = 0; size >= 1; ) {
    try { storage.setItem(index++, "x".repeat(size)); } catch { size /= 2; }
  }
}"""
READ_SAVED_DATA = """async () => {
  const waitForResult = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
  const database = await waitForResult(indexedDB.open("tercet"));
  const fields = await waitForResult(database.transaction("fields").objectStore("fields").getAll());
  return JSON.stringify([fields, { ...localStorage }, { ...sessionStorage }, document.cookie]);
}"""


def test_conversation_and_draft_survive_a_reload_with_full_local_storage(open_tab):
    tab = open_tab(script=FILL_LOCAL_STORAGE)
    tab.submit_text("Message", QUESTION)
    tab.wait_until_idle()
    tab.get_field("Message").press_sequentially("and")
    tab.reload_page()
    expect(tab.view.locator(".log .bubble")).to_have_text([QUESTION, ANSWER])
    expect(tab.get_field("Message")).to_have_value("and")


def test_records_are_listed_deleted_and_restored(open_tab):
    tab = open_tab()
    titles = tab.view.locator(".library .title")
    for text in ("first", "second"):
        tab.get_field("Message").fill(text)
        tab.open_library().get_by_role("button", name="New conversation").click()
    tab.open_library()
    expect(titles).to_have_text(["second", "first"])
    tab.get_button("Delete first").click()
    tab.get_button("Undo delete").click()
    tab.get_button("Delete second").click()
    tab.reload_page()
    expect(titles).to_have_text(["first"])
    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.page.get_by_role("button", name="Saved data").click()
    expect(tab.page.get_by_role("dialog")).to_contain_text("1 conversation, 0 stories")
    tab.page.get_by_role("button", name="Delete everything").click()
    tab.reload_page()
    assert tab.page.evaluate("import('./store.js').then((store) => store.listRecords())") == []


def test_two_tabs_merge_concurrent_changes_to_one_conversation(open_tab):
    first_tab = open_tab()
    release_reply = first_tab.hold_requests("**/v1/chat/completions")
    first_tab.submit_text("Message", QUESTION)
    second_tab = open_tab()
    expect(second_tab.view.locator(".log .bubble")).to_have_text([QUESTION])
    second_tab.submit_text("Message", "do you like plums?")
    second_tab.wait_until_idle()
    second_tab.get_field("Message").fill("a draft")
    release_reply()
    first_tab.wait_until_idle()
    first_tab.reload_page()
    for tab in (first_tab, second_tab):
        expect(tab.view.locator(".log .bubble")).to_have_count(4)
        expect(tab.view.locator(".log .bubble")).to_contain_text([QUESTION, ANSWER, "do you like plums?"])
        expect(tab.get_field("Message")).to_have_value("a draft")


def test_deleted_conversation_is_not_restored_by_its_pending_reply(open_tab):
    tab = open_tab()
    tab.hold_requests("**/v1/chat/completions")
    tab.submit_text("Message", QUESTION)
    tab.open_library()
    tab.get_button(f"Delete {QUESTION}").click()
    tab.wait_until_idle()
    expect(tab.view.locator(".library li")).to_have_count(0)


def test_exceeded_quota_shows_a_warning_and_changes_are_saved_later(open_tab, server, browser_context):
    # The quota is set before the page loads, since Chromium caches the free space for 30 seconds after a write.
    session = browser_context.new_cdp_session(browser_context.pages[0])
    session.send("Storage.overrideQuotaForOrigin", {"origin": server.url, "quotaSize": 1})
    tab = open_tab()
    warning = tab.page.get_by_text("storage is full or blocked")
    tab.submit_text("Message", QUESTION)
    expect(warning).to_be_visible()
    expect(tab.view.locator(".log .bubble")).to_have_text([QUESTION, ANSWER])
    assert ANSWER in tab.download_file("Download").read_text("utf-8")
    assert not tab.page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    session.send("Storage.overrideQuotaForOrigin", {"origin": server.url})
    tab.page.get_by_role("button", name="Save again").click()
    expect(warning).to_be_hidden()
    tab.reload_page()
    expect(tab.view.locator(".log .bubble")).to_have_text([QUESTION, ANSWER])


def test_key_is_checked_never_saved_and_forgotten_and_a_stopped_server_is_reported(open_tab, model_directories):
    with tercet.Server(model_directories["words"], port=0, api_key="열쇠-1") as server:
        tab = open_tab("words", server.url)
        key_field, key_message = tab.page.get_by_label("API key"), tab.page.locator("#key-message")
        expect(key_message).to_have_text("This server needs an API key.")
        expect(key_field).to_be_focused()
        tab.page.keyboard.type("wrong\n")
        expect(key_message).to_have_text("The server rejected this API key.")
        key_field.fill("열쇠-1")
        key_field.press("Enter")
        expect(key_field).to_be_hidden()
        tab.submit_text("Word", "cat")
        expect(tab.view.locator(".neighbours li")).to_have_count(12)
        saved_data = tab.page.evaluate(READ_SAVED_DATA)
        assert "cat" in saved_data and "열쇠" not in saved_data

        # Earlier versions saved the key.
        tab.page.evaluate(
            """import("./store.js").then((store) => store.updateRecord("settings", { apiKey: "열쇠-1" }))"""
        )
        assert "열쇠" in tab.page.evaluate(READ_SAVED_DATA)
        tab.reload_page()
        expect(tab.view.locator(".neighbours li")).to_have_count(12)
        assert "열쇠" not in tab.page.evaluate(READ_SAVED_DATA)
        tab.open_view("Chat")
        expect(tab.view.get_by_text("The server has no chat model")).to_be_visible()
        tab.page.get_by_role("button", name="Saved data").click()
        tab.page.get_by_role("button", name="Forget the key").click()
        tab.page.keyboard.press("Escape")
        expect(key_message).to_have_text("This server needs an API key.")
    tab.open_view("Words")
    tab.submit_text("Word", "dog")
    expect(tab.error).to_contain_text("Cannot reach the server")
    expect(tab.get_field("Word")).to_have_value("dog")
