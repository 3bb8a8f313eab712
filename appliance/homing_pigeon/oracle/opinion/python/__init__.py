"""Predicts how a Python interpreter ends."""

import posixpath
from dataclasses import replace

from homing_pigeon.oracle.opinion import system_tools, text_tools
from homing_pigeon.oracle.opinion.process import Process
from homing_pigeon.oracle.opinion.python.modules import Modules
from homing_pigeon.oracle.opinion.python.statements import check_syntax, follow
from homing_pigeon.oracle.opinion.python.values import Raised
from homing_pigeon.oracle.opinion.status import OK, UNSURE, Failed, Status
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.invocation import options, python_launch


def follow_python(process: Process, interpreter: str) -> Status:
    launch = python_launch(process.args)
    process.say(UNKNOWN)
    if launch.only_informs:
        return OK
    process = replace(process, argv=[launch.file or launch.module or "-c", *launch.args], env=dict(process.env))
    folder = posixpath.dirname(process.path(launch.file)) if launch.file else process.cwd
    modules = Modules(process, interpreter, folder)
    try:
        if launch.module:
            return _module(process, modules, launch.module)
        code = process.need(launch.file) if launch.file else launch.code
        follow(process, modules, process.stdin.drain() if code is None else code, "__main__", process.argv[0])
    except Raised as raised:
        return raised.status
    return OK


def _module(process: Process, modules: Modules, name: str) -> Status:
    if UNKNOWN not in name and not modules.has(name):
        raise Failed("absent_module", name)
    operands = options(process.args, "indent")[1]
    if name == "pip":
        return system_tools.pip(process)
    if name == "json.tool":
        text_tools.require_json(process, process.read(operands[:1]))
    for path in operands if name == "py_compile" else []:
        check_syntax(process, process.need(path))
    if path := modules.own(name.replace(".", "/")) or "":
        follow(process, modules, process.need(path), "__main__", path)
    process.blur()
    return UNSURE
