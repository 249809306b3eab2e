"""What the code around a frame's current instruction does. No user's code is run to find out."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, Literal

_NOTHING = object()
_LOADS_A_NAME = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME", "STORE_FAST_LOAD_FAST")
_LOADS_AN_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_CACHE, _GET_AWAITABLE = (bytes([dis.opmap[each]]) for each in ("CACHE", "GET_AWAITABLE"))

Handler = Literal["except", "clean-up"]


@functools.lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _at(code: CodeType, offset: int) -> int:
    """An offset may point into the cache that follows its instruction."""
    return max(sum(each.offset <= offset for each in _instructions(code)) - 1, 0)


def loop_around(code: CodeType, offset: int) -> list[dis.Instruction]:
    """The outermost loop that the instruction is in, from the start of its first line."""
    every = _instructions(code)
    jumps = [
        (each.argval, each.offset)
        for each in every
        if "JUMP_BACKWARD" in each.opname and each.opname != "JUMP_BACKWARD_NO_INTERRUPT"
        if each.argval <= offset <= each.offset
    ]
    if not jumps:
        return []
    first, last = _at(code, min(jumps)[0]), _at(code, max(end for _, end in jumps))
    while first and _line(every[first - 1]) == _line(every[first]):
        first -= 1
    return every[first : last + 1]


@functools.lru_cache(maxsize=4096)
def loop_that_asks(code: CodeType, offset: int, names: frozenset[str]) -> list[dis.Instruction]:
    """The loop around the instruction, if it reads an attribute with one of these names."""
    inner = (each.co_names for each in code.co_consts if isinstance(each, CodeType))
    if names.isdisjoint(itertools.chain(code.co_names, *inner)):
        return []  # Most code is spared the slow reading of its instructions.
    loop = loop_around(code, offset)
    return [] if names.isdisjoint(attributes_in(loop)) else loop


def expression_at(code: CodeType, offset: int) -> list[dis.Instruction]:
    """The instructions that stand on the same lines as this one."""
    every = _instructions(code)
    place = every[_at(code, offset)].positions
    if place is None or place.lineno is None or place.end_lineno is None:
        return []
    return [each for each in every if place.lineno <= _line(each) <= place.end_lineno]


def _line(instruction: dis.Instruction) -> int:
    return (instruction.positions and instruction.positions.lineno) or 0


def attributes_in(instructions: Sequence[dis.Instruction]) -> set[str]:
    """Also those in a comprehension or generator expression among them."""
    inner = (each.argval for each in instructions if isinstance(each.argval, CodeType))
    names = {each.argval for each in instructions if each.opname in _LOADS_AN_ATTRIBUTE}
    return names.union(*(each.co_names for each in inner))


def values_in(
    instructions: Sequence[dis.Instruction], frame: FrameType, variables: Mapping[str, Any]
) -> Iterator[object]:
    """What the variables that they name hold now, and the plain attributes named after those."""
    value: object = _NOTHING
    for each in instructions:
        if each.opname.startswith(_LOADS_A_NAME):
            for name in each.argval if isinstance(each.argval, tuple) else [each.argval]:
                # `super()` is a call on the method's own object.
                name = "self" if name == "super" else name
                value = variables[name] if name in variables else frame.f_globals.get(name)
                yield value
        elif each.opname in _LOADS_AN_ATTRIBUTE and value is not _NOTHING:
            yield (value := inspect.getattr_static(value, each.argval, _NOTHING))
        else:
            value = _NOTHING


def handlers_at(code: CodeType, offset: int) -> Iterator[Handler]:
    """What an exception raised there passes in this frame, innermost first.

    A `with` block's exit and a `finally` are clean-up.
    """
    for body in _handlers_at(code, offset):
        ends = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH", "WITH_EXCEPT_START", "RERAISE", "POP_TOP")
        end = next(each for each in body if each.opname in ends)
        is_except = end.opname.startswith("CHECK") or (end is body[1] and end.opname == "POP_TOP")
        yield "except" if is_except else "clean-up"


def with_statements_around(code: CodeType, offset: int) -> Iterator[list[dis.Instruction]]:
    """For each `with` block that the instruction is in, the instructions that name its subject."""
    for body in _handlers_at(code, offset):
        if body[1].opname == "WITH_EXCEPT_START" and (place := body[1].positions):
            yield [each for each in _instructions(code) if _is_within(each.positions, place)]


def _is_within(inner: Any, outer: Any) -> bool:
    if inner is None or None in (*inner, *outer):
        return False
    begins = (inner.lineno, inner.col_offset) >= (outer.lineno, outer.col_offset)
    ends = (inner.end_lineno, inner.end_col_offset) <= (outer.end_lineno, outer.end_col_offset)
    return bool(begins and ends)


def _handlers_at(code: CodeType, offset: int) -> Iterator[list[dis.Instruction]]:
    """The code from the start of each."""
    table = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    for _ in table:
        entry = next((each for each in table if each.start <= offset < each.end), None)
        if entry is None:
            return
        offset, body = entry.target, _instructions(code)[_at(code, entry.target) :]
        if body[0].opname == "PUSH_EXC_INFO":
            yield body


def enters_with_block(frame: FrameType) -> bool:
    """From Python 3.14 an exception raised as this call returns skips the block's `__exit__`.

    See python/cpython#148874.
    """
    if "LOAD_SPECIAL" not in dis.opmap:
        return False
    every, at = _instructions(frame.f_code), _at(frame.f_code, frame.f_lasti)
    return every[at].opname == "CALL" and every[at - 1].opname == "LOAD_SPECIAL"


def awaits_next(frame: FrameType) -> bool:
    """Whether the result of the current call is about to be awaited."""
    following = frame.f_code.co_code[frame.f_lasti + 2 :: 2]
    return following.lstrip(_CACHE).startswith(_GET_AWAITABLE)


def next_call_guards_something(frame: FrameType) -> bool:
    """Whether the next call may enter or leave a `with` block, or take or release a lock."""
    code, every = frame.f_code, _instructions(frame.f_code)
    first = _at(code, frame.f_lasti)
    todo, seen = [first], set()
    while todo:
        at = todo.pop()
        if at in seen or at >= len(every):
            continue
        seen.add(at)
        name, before = every[at].opname, every[max(at - 3, 0) : at]
        if at != first and name.startswith("CALL"):
            is_exit = all(each.opname == "LOAD_CONST" and each.argval is None for each in before)
            if is_exit or before[-1].opname == "LOAD_SPECIAL":
                return True
        elif name in _LOADS_AN_ATTRIBUTE and every[at].argval in ("acquire", "release"):
            return True
        elif at == first or not name.startswith(("JUMP_BACKWARD", "RETURN", "RAISE", "RERAISE")):
            if every[at].opcode in dis.hasjrel:
                todo.append(_at(code, every[at].argval))
            if not name.startswith("JUMP"):
                todo.append(at + 1)
    return False
