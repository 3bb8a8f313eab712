"""Predicts how a Python interpreter ends."""

import posixpath
import re
from dataclasses import replace

from homing_pigeon.oracle.opinion import system_tools, text_tools
from homing_pigeon.oracle.opinion.process import Process
from homing_pigeon.oracle.opinion.python.modules import Modules
from homing_pigeon.oracle.opinion.python.statements import Statements
from homing_pigeon.oracle.opinion.python.values import Raised
from homing_pigeon.oracle.opinion.status import OK, UNSURE, Failed, Status
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.invocation import options, python_launch
from homing_pigeon.oracle.syntax.python import FILE_NAME, parse_python


def follow_python(process: Process, interpreter: str) -> Status:
    launch = python_launch(process.args)
    process.say(UNKNOWN)
    if launch.only_informs:
        return OK
    process = replace(process, argv=[launch.file or launch.module or "-c", *launch.args], env=dict(process.env))
    modules = Modules(
        process, interpreter, posixpath.dirname(process.path(launch.file)) if launch.file else process.cwd
    )
    if launch.module:
        return _module(process, modules, launch.module)
    text = (
        launch.code if launch.code is not None else process.need(launch.file) if launch.file else process.stdin.drain()
    )
    return _program(process, modules, text)


def _module(process: Process, modules: Modules, name: str) -> Status:
    if UNKNOWN not in name and not modules.has(name):
        raise Failed("absent_module", name)
    operands = options(process.args, "indent")[1]
    if name == "pip":
        return system_tools.pip(process)
    if name == "json.tool":
        text_tools.require_json(process, process.read(operands[:1]))
    for path in operands if name == "py_compile" else []:
        if (status := _program(process, modules, process.need(path), run=False)).failed:
            return status
    process.blur()
    return UNSURE


def _program(process: Process, modules: Modules, text: str, run: bool = True) -> Status:
    process.world.budget.spend(len(text) >> 6)
    try:
        module = parse_python(text)
        compile(module, FILE_NAME, "exec", dont_inherit=True)  # finds what the parser does not, as a stray `return`
    except SyntaxError as error:
        if UNKNOWN in text:
            return UNSURE
        # The message may quote the text, which could have been put together from the machine's own values.
        problem = (
            re.sub(r"""['"][^'"]{2,}['"]""", "...", error.msg)[:120]
            if "print" not in error.msg
            else "`print` needs brackets"
        )
        return Status(1, "syntax_error", problem, error.lineno or 0)
    if not run or text.strip() == UNKNOWN:
        process.blur()
        return UNSURE
    program = Statements(process, modules, module)
    program.has_yield = "yield" in text
    program.scopes[0] |= {"__name__": "__main__", "__file__": process.argv[0]}
    try:
        program.run(module.body)
    except Raised as raised:
        return UNSURE if raised.status.cause == "failing_exit" and program.may_exit_cleanly else raised.status
    return OK
