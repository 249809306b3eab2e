"""Short of an abort, a program cannot tell that it is watched."""

import asyncio
import logging
import warnings

import pytest

from agents_sdk.integrations._calls.calls import Call
from agents_sdk.integrations._calls.watches import Watch
from agents_sdk.integrations._calls.wrappers import watched

MINE = "KeyError('mine')"
# What shows that the bare run got as far as the case is about.
EXPECTED = {
    "streamed_artifact": lambda seen: seen == 1000,
    "lazy_artifact": lambda seen: "getitem" not in seen,
    "lifetime_of_an_artifact": lambda seen: seen is True,
    "text_of_a_tools_error": lambda seen: seen == [],
    "error_in_a_stream": lambda seen: seen[0][1]["error"]["type"] == "overloaded_error",
    "error_in_an_async_stream": lambda seen: seen[0][1]["error"]["type"] == "overloaded_error",
    "open_response": lambda seen: seen[-1] is True,
    "thrown_into_a_stream": lambda seen: seen == [[[MINE], MINE, "None"]] * 2,
    "thrown_into_an_async_stream": lambda seen: seen == [[[MINE], MINE, "None"]] * 2,
    "warnings_of_a_tool": lambda seen: seen[-1].startswith("bare_and_watched.py"),
    "warnings_and_types_of_a_model": lambda seen: seen[0][-1].startswith("bare_and_watched.py"),
    "mcp_progress": lambda seen: seen[0] == ["job-7", ["job-7"]],
}


@pytest.mark.parametrize("case", EXPECTED)
def test_a_program_sees_the_same_with_the_real_libraries(staged, case):
    bare, seen = (staged("mixed")[each] for each in ("bare", "watched"))
    assert set(bare) == set(EXPECTED)
    assert EXPECTED[case](bare[case]), bare[case]
    assert seen[case] == bare[case]


def tell_the_caller():
    warnings.warn("Old.", stacklevel=3)
    logging.getLogger("library").warning("Old.", stacklevel=3)


def plain():
    tell_the_caller()
    return "result"


async def coroutine():
    tell_the_caller()
    return "result"


def generator():
    tell_the_caller()
    try:
        yield (yield "first")
    except KeyError as error:
        yield f"caught {error!r}"
    return "result"


async def async_generator():
    tell_the_caller()
    try:
        yield (yield "first")
    except KeyError as error:
        yield f"caught {error!r}"


def drive(items):
    seen = [next(items), items.send("sent"), items.throw(KeyError())]
    with pytest.raises(StopIteration) as end:
        next(items)
    return [*seen, end.value.value]


async def drive_async(items):
    seen = [await anext(items), await items.asend("sent"), await items.athrow(KeyError())]
    return [*seen, await anext(items, "ended")]


async def wait_for(result):
    return await result


@pytest.mark.parametrize(
    ("function", "use"),
    [
        (plain, str),
        (coroutine, lambda made: asyncio.run(wait_for(made))),
        (generator, drive),
        (async_generator, lambda made: asyncio.run(drive_async(made))),
    ],
)
def test_each_kind_of_function_behaves_the_same(idle_stack, caplog, function, use):
    def observe(function):
        caplog.clear()
        with warnings.catch_warnings(record=True, action="always") as caught:
            made = function()
            result = type(made), getattr(made, "__qualname__", None), use(made)
        logged = [(each.pathname, each.lineno) for each in caplog.records if each.name == "library"]
        return (
            result,
            [(each.filename, each.lineno) for each in caught if each.category is UserWarning],
            logged,
        )

    wd, bare = idle_stack.watchdog(), observe(function)
    wd.instrument()
    wrapped = watched("openai", lambda place: Watch(place, Call(place, "model")))(function)
    assert observe(wrapped) == bare
    with wd.session() as session:
        assert observe(wrapped) == bare
    assert [name for name, *_ in session._run.finished_steps()] == ["model"]
