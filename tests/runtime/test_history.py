from dbx_edge.runtime.results import History, Step


def edit(text, **more):
    return Step(person="Zoë", action="edit", slide="a.svs", text=text, **more)


def test_a_line_that_a_kill_cut_short_costs_no_other_and_nothing_is_rewritten(tmp_path):
    file = tmp_path / "history.jsonl"
    (first,) = History(tmp_path).add(edit("one\nline"))
    file.write_bytes(file.read_bytes() + b'{"number": 2, "per')
    before = file.read_bytes()

    History(tmp_path).add(edit("two", takes_back=first.number))

    history = History(tmp_path)
    assert file.read_bytes().startswith(before)
    assert [(step.number, step.person, step.text) for step in history.of_slide("a.svs")] == [
        (1, "Zoë", "one\nline"),
        (2, "Zoë", "two"),
    ]
    assert history.is_taken_back(first)
    assert not history.unreadable_lines
