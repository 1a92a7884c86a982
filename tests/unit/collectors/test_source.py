"""Finding the loops and branches around a line, which each text marks with HERE."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hangscope.collectors.source.excerpts import excerpt_of
from hangscope.collectors.source.files import SourceFile, SourceFiles


def excerpt(name, text, variables=()):
    line = next(n for n, code in enumerate(text.split("\n"), 1) if "HERE" in code)
    return excerpt_of(SourceFile(name, text, 0), line, variables=variables)


CASES = {
    "else.c": (
        "int f(int n) {\n if (n > 1) a();\n else if (b->n)\n  HERE();\n}",
        [("branch", (3,), "b"), ("branch", (2,), "n")],
    ),
    "break.c": (
        'void f() {\n for (;;) { /* } */\n  HERE("{");\n  switch (k) { case 1: break; }\n'
        "  if (done) break;\n }\n}",
        [("loop", (2, 5), "done")],
    ),
    "do.c": (
        "void f() {\n do {\n  do { HERE(); } while (0);\n } while (e > tol);\n}",
        [("loop", (4,), "e tol")],
    ),
    "ifdef.c": (
        "void f() {\n#if A\n while (a) {\n#else\n while (b) {\n#endif\n  HERE();\n }\n}",
        [("loop", (3,), "a")],
    ),
    "guards.c": (
        "void f() {\n if (!n) return;\n if (e) goto on;\n on:\n while (a) {\n"
        "  if (b) continue;\n  HERE();\n }\n}",
        [("branch", (6,), "b"), ("loop", (5,), "a"), ("branch", (2,), "n")],
    ),
    "guards.f90": (
        "subroutine s\n do\n  if (b) cycle\n end do\n if (n == 0) return\n call HERE\nend",
        [("branch", (5,), "n")],
    ),
    "guards.py": ("def f(n):\n if not n:\n  return\n HERE()", [("branch", (2,), "n")]),
    "after.c": ("void f() {\n while (a) g();\n if (b) { h(); }\n HERE();\n}", []),
    "lambda.cpp": (
        "namespace n { struct S {\n auto f() const -> int {\n  each(v, [&](int x) {\n"
        "   if (x) HERE();\n  });\n }\n}; }",
        [("branch", (4,), "x")],
    ),
    "named.f90": (
        "subroutine s(n)\n outer: do\n  do i = 1, n\n   if (E < &\n tol) exit outer\n  end do\n"
        "  call HERE ! end do\n end do outer\nend",
        [("loop", (2, 4), "e tol")],
    ),
    "fixed.f": (
        "      PROGRAM P\nC     DO 20\n      DO 10 I = 1, N\n      IF (A .GT.\n"
        "     $ B) CALL HERE\n   10 CONTINUE\n      END",
        [("branch", (4,), "a b"), ("loop", (3,), "i n")],
    ),
    "loop.py": (
        "if __name__ == '__main__':\n for step in steps:\n  if e < 1: break\n  else:\n   HERE()",
        [("branch", (3,), "e"), ("loop", (2, 3), "step steps e")],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_blocks_around_a_line(name):
    text, expected = CASES[name]
    blocks = excerpt(name, text).enclosing
    assert [(block.kind, block.tests, " ".join(block.names)) for block in blocks] == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.c", "void f() {\n HERE();"), ("a.f90", "do\nHERE\nend"), ("a.py", "HERE(")],
)
def test_what_is_not_understood_is_still_quoted(name, text):
    found = excerpt(name, text)
    assert found.enclosing is None and found.text


def test_an_index_counts_only_where_it_tells_how_far_the_loop_went():
    loop = " for (i = 0; i < n; i++) {{ HERE(); {} }}\n"
    bodies = (loop.format(""), loop.format("if (a) break;"), loop.format("") * 2)
    found = [excerpt("a.c", f"void f() {{\n{body}}}").enclosing[0].index for body in bodies]
    assert found == ["i", None, None]


def test_variables_that_have_no_value_yet():
    text = "void f(int given) {\n int set = 1, empty, filled;\n g(&filled);\n"
    text += " int result = HERE();\n int later = empty;\n}"
    names = ("given", "set", "empty", "filled", "result", "later")
    assert excerpt("a.c", text, names).unset == ("empty", "result", "later")


@pytest.mark.parametrize(
    ("code", "is_set"),
    [
        ("MPI_Recv(&x, HERE);", False),
        ("if (a)\n x = 1;\nHERE();", False),
        ("if (a)\n x = 1;\nelse\n HERE();", False),
        ("while (a) {\n HERE();\n x = 1;\n}", False),
        ("MPI_Irecv(&x, &request);\nHERE();", False),
        ("if (a)\n x = 1;\nelse\n x = 2;\nHERE();", True),
        ("if (a) {\n x = 1;\n HERE();\n}", True),
        ("do {\n HERE(&x);\n} while (x);", True),
    ],
)
def test_a_variable_is_set_only_if_every_way_to_the_line_uses_it(code, is_set):
    text = f"void f(int a) {{\nint x;\n{code}\n}}"
    assert excerpt("a.c", text, ("a", "x")).unset == (() if is_set else ("x",))


def test_only_plain_source_files_are_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe.c")
    for name in ("id_rsa", "a.c"):
        (tmp_path / name).write_text("text")
    found = [SourceFiles().read(str(tmp_path / n)) for n in ("pipe.c", "id_rsa", "gone.c", "a.c")]
    assert [source and source.text for source in found] == [None, None, None, "text"]


WORDS = "{ } ( ) ; \n if else do while for break then end exit select case 10 x : & subroutine"


@settings(max_examples=60)
@given(st.lists(st.sampled_from(WORDS.split(" ")), max_size=25).map(" ".join))
def test_any_text_gives_an_excerpt(words):
    for name, text in (
        ("a.c", "f() {{ {} }}"),
        ("a.f90", "{}\nend"),
        ("a.f", "{}"),
        ("a.py", "{}"),
    ):
        assert excerpt_of(SourceFile(name, text.format(words), 0), 1).line == 1
