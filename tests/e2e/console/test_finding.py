def test_runs_are_found_by_tag_and_text_and_a_bad_filter_keeps_the_form(console):
    tags, visitor = {"ticket": "<b>77</b>"}, console.visitor()
    ours = console.submit(prompt="Order 1234", tags=tags, start_at="2100-01-01")
    others = console.submit(prompt="Order 1234", tags=tags, tenant="other"), console.submit()
    for filters in ({"tag": "ticket:<b>77</b>"}, {"q": "ORDER 12", "since": "2001-01-01"}):
        page = visitor.get("/runs", params=filters).text
        assert [run.id in page for run in (ours, *others)] == [True, False, False]
    for shown in (page, visitor.get(f"/runs/{ours.id}").text):
        assert "ticket:&lt;b&gt;77" in shown
        assert "starts <time" in shown

    refused = visitor.get("/runs", params={"q": "order", "since": "monday"})
    assert refused.status_code == 422
    assert "since must be a date" in refused.text
    assert 'value="order"' in refused.text
    ours.cancel()
