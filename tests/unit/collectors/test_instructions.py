"""Decoding x86-64 operands."""

from types import SimpleNamespace

from support.tools import require_x86


def test_operands_name_whole_registers_and_absolute_targets():
    require_x86()
    from hangscope.collectors.arch.x86_64.instructions import Code, Memory, Register

    machine_code = bytes.fromhex("8b4498f8 64482b042528000000 ebf1 0f28c1")
    code = Code()
    code.space = SimpleNamespace(read=lambda address, _: machine_code[address - 0x1000 :])
    assert code.at(0x1000).operands == (Register("rax", 4), Memory("rax", "rbx", 4, -8, 4))
    assert code.at(0x1004).operands[1] == Memory("fs", None, 1, 0x28, 8)
    assert code.at(0x100D).operands == (0x1000,)
    assert code.at(0x100F).operands == (None, None)
