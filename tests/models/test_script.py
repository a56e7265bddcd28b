import re
from collections.abc import Sequence

import pytest

from wakeful.errors import InvalidInput, ProjectError
from wakeful.models.catalog import check_model
from wakeful.models.messages import ModelError, Prompt, Reply, Request, Text, ToolResult, Trouble
from wakeful.models.script import Script

EARLIER = Reply((Text("Earlier"),), "script:steps")


async def ask(model, ordinal=0, message="Hello", messages=(), on_text=lambda text: None):
    return await model.reply(Request("", messages, message=message, ordinal=ordinal), on_text)


async def test_a_call_takes_the_step_at_its_place_among_those_that_apply():
    script = Script(
        [{"when": 'message == "Bye"', "say": "Leaving"}, {"say": "Again", "repeat": 2}, "Done"]
    )
    assert [(await ask(script, n)).text for n in (2, 0, 1)] == ["Done", "Again", "Again"]
    assert [(await ask(script, n, "Bye")).text for n in (0, 3)] == ["Leaving", "Done"]
    with pytest.raises(ModelError, match=r"run out: this is model call 4 .* steps for 3") as caught:
        await ask(script, 3)
    assert caught.value.trouble == Trouble.REJECTED


async def test_a_step_can_speak_and_make_parallel_or_malformed_calls():
    calls = [{"call": "a", "args": {"x": 1}}, {"call": "b"}, {"call": "c", "args": '{"x": '}]
    heard = []
    reply = await ask(Script([{"say": "Working", "calls": calls}]), on_text=heard.append)
    assert heard == [reply.text] == ["Working"]
    assert [(call.tool, call.arguments) for call in reply.calls] == [
        ("a", {"x": 1}),
        ("b", {}),
        ("c", '{"x": '),
    ]
    assert len({call.id for call in reply.calls}) == 3


async def test_holes_are_filled_once_and_a_lone_hole_keeps_its_type():
    args = {"all": "{{ results }}", "next": ["{{ result.n + 1 }}"], "two": "{{ 1 }}{{ 2 }}"}
    script = Script([{"say": "{{ message }}: {{ result }}", "call": "a", "args": args}])
    old, first, last = (ToolResult("id", "a", value) for value in ("old", "x", {"n": 1}))
    history = [old, EARLIER, first, last, Prompt("Go on")]
    reply = await ask(script, message="{{ result }}\x00", messages=history)
    assert reply.text == '{{ result }}\x00: {"n": 1}'
    assert reply.calls[0].arguments == {"all": ["x", {"n": 1}], "next": [2], "two": "12"}


async def test_only_the_end_of_a_long_history_is_read():
    class Long(Sequence):
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            return {998: EARLIER, 999: ToolResult("id", "a", "last")}[index]

    assert (await ask(Script(["{{ result }}"]), messages=Long())).text == "last"


@pytest.mark.parametrize(
    ("step", "trouble", "wait"),
    [
        ({"error": "rate_limit", "retry_after": "2s"}, Trouble.RATE_LIMIT, 2000),
        ("", Trouble.MALFORMED, None),
        ("{{ result.absent }}", Trouble.REJECTED, None),
    ],
)
async def test_a_step_can_fail(step, trouble, wait):
    with pytest.raises(ModelError) as caught:
        await ask(Script([step]))
    assert (caught.value.trouble, caught.value.retry_after) == (trouble, wait)


def test_a_wrong_step_in_python_data_is_named():
    with pytest.raises(InvalidInput, match=r'step 2 .* unknown key "cal"; did you mean "call"'):
        Script(["Fine", {"cal": "a"}])


async def test_a_file_is_read_again_when_it_changes(models, tmp_path):
    file, model = tmp_path / "replies.yaml", models.get("script:replies.yaml")
    with pytest.raises(ModelError, match=r"replies\.yaml: the script cannot be read"):
        await ask(model)
    file.write_bytes(b"\xef\xbb\xbf- One\r\n")
    assert await ask(model) == Reply((Text("One"),), "script:replies.yaml")
    file.write_text("- sai: Two\n")
    with pytest.raises(ModelError, match=r"replies\.yaml:1: unknown key"):
        await ask(model)
    file.write_text("- Three\n")
    assert (await ask(model)).text == "Three"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("- Hi\n- call: a\n  arg: {}\n", ':3: unknown key "arg"; did you mean "args"?'),
        ("- Hi\n- error: outtage\n", ':2: unknown error "outtage"; did you mean "outage"?'),
        ("- Hi\n- 'Got {{ reslt }}'\n", ':2: unknown variable "reslt"'),
        ("- call: a\n  args: {x: '{{ nope }}'}\n", ':2: unknown variable "nope"'),
        ("- say: Hi\n  when: result == 1\n", ':2: unknown variable "result"'),
        ("- say: Hi\n  error: outage\n", ':2: "error" cannot share a step'),
        ("- error: outage\n  retry_after: 5\n", ':2: the duration "5" has no unit'),
        ("- repeat: 2\n", ":1: a step needs"),
        ("- Hi\n- 42\n", ':2: "say" must be text'),
        ("say: Hi\n", ":1: the top level must be a list"),
        ("", ":1: the script has no steps"),
    ],
)
def test_a_wrong_file_is_reported_by_line(tmp_path, text, problem):
    (tmp_path / "replies.yaml").write_text(text)
    with pytest.raises(ProjectError, match=re.escape(f"replies.yaml{problem}")):
        check_model("script:replies.yaml", tmp_path)
